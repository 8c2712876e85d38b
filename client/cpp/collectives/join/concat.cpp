#include "client/cpp/collectives/join/concat.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/storage.h"
#include "base/text.h"
#include "core/wording.h"

namespace gatherd::client {
namespace {

std::string element_type(const Array& array) {
  if (array.dtype != DType::opaque) return std::string(name_of(array.dtype));
  if (array.opaque_type.starts_with("<U")) return "str";
  return array.opaque_type.starts_with("|S") ? "bytes" : printable(array.opaque_type);
}

bool is_placeholder(const Array& array) { return array.shape == Shape(0); }

}  // namespace

std::string joinable_type(const Array& array, std::size_t axis) {
  std::string text = element_type(array) + "[";
  for (std::size_t i = 0; i < array.shape.size(); ++i) {
    text += (i > 0 ? ", " : "") + (i == axis ? "*" : std::to_string(array.shape[i]));
  }
  return text + "]";
}

const Array& model_among(std::span<const Array> arrays) {
  return *std::ranges::max_element(arrays, {}, [](const Array& array) {
    const bool typed = !is_placeholder(array) || array.dtype != DType::f64;
    return std::pair(array.data.empty() ? 0 : array.item_size(), typed);
  });
}

char* copy_padded(const Array& from, std::string_view bytes, std::size_t item_size, char* out) {
  if (from.item_size() == item_size) return std::ranges::copy(bytes, out).out;
  for (; !bytes.empty(); bytes.remove_prefix(from.item_size())) {
    out = std::ranges::copy(bytes.substr(0, from.item_size()), out).out;
    out = std::fill_n(out, item_size - from.item_size(), '\0');
  }
  return out;
}

Array concatenate(std::span<const Array> arrays, const Ranks& ranks, std::int64_t axis) {
  Array result = model_among(arrays);
  const auto dimensions = static_cast<std::int64_t>(result.shape.size());
  if (is_placeholder(result)) axis = 0;
  if (axis < -dimensions || axis >= dimensions) {
    throw InvalidData(fmt::format("concat: an array of the shape {} has no axis {}",
                                  to_string(result.shape), axis),
                      ranks);
  }
  const auto joined = static_cast<std::size_t>(axis < 0 ? axis + dimensions : axis);

  core::Factions types;
  result.shape[joined] = 0;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Shape& shape = arrays[i].shape;
    if (is_placeholder(arrays[i]) || (joined < shape.size() && shape[joined] == 0)) continue;
    types.add(ranks[i], joinable_type(arrays[i], joined));
    if (joined < shape.size()) result.shape[joined] += shape[joined];
  }
  if (!types.agree())
    throw Mismatch("concat: the arrays differ: " + types.text(), types.at_fault());

  const auto count = static_cast<std::size_t>(result.shape.element_count().value_or(0));
  std::size_t blocks = count > 0 ? 1 : 0;
  for (std::size_t i = 0; i < joined; ++i) blocks *= static_cast<std::size_t>(result.shape[i]);
  Storage storage(count * result.item_size());
  char* out = storage.data();
  for (std::size_t block = 0; block < blocks; ++block) {
    for (const Array& array : arrays) {
      const std::size_t size = array.data.size() / blocks;
      out =
          copy_padded(array, array.data.view().substr(block * size, size), result.item_size(), out);
    }
  }
  result.data = std::move(storage).freeze();
  return result;
}

}  // namespace gatherd::client
