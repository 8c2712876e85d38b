#include "client/cpp/collectives/join/row_ids.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "base/text.h"
#include "core/reduce/element.h"
#include "gatherd/error.h"

namespace gatherd::client {
namespace {

[[noreturn]] void reject(std::string_view what) {
  throw InvalidData(fmt::format("ids must be integers, floats or strings, not {}", what));
}

RowId id_at(const Array& array, std::size_t index) {
  const std::string_view bytes =
      array.data.view().substr(index * array.item_size(), array.item_size());
  if (array.dtype == DType::opaque) {
    const bool is_unicode = array.opaque_type.starts_with("<U");
    if (!is_unicode && !array.opaque_type.starts_with("|S")) reject(to_string(array));
    std::string text = is_unicode ? utf8_of_utf32(bytes) : std::string(bytes);
    return text.erase(text.find_last_not_of('\0') + 1);
  }
  return core::with_type(array.dtype, [&]<class T>(T) -> RowId {
    const auto number = +core::widen(core::load<T>(bytes.data()));
    return std::conditional_t<core::is_exact<T>, proto::Int128, double>{number};
  });
}

RowId id_of(const Value& item) {
  if (const auto* integer = item.get_if<std::int64_t>()) return proto::Int128{*integer};
  if (const auto* real = item.get_if<double>()) return *real;
  if (const auto* text = item.get_if<std::string>()) return *text;
  if (const auto* bytes = item.get_if<Bytes>()) return std::string(bytes->view());
  const auto* scalar = item.get_if<Array>();
  if (scalar == nullptr || !scalar->shape.empty()) reject(item.type_name());
  return id_at(*scalar, 0);
}

}  // namespace

std::string_view kind_of(const RowId& id) {
  constexpr std::array<std::string_view, 3> names = {"integers", "floats", "strings"};
  return names[id.index()];
}

std::vector<RowId> row_ids_of(const Value& column) {
  std::vector<RowId> ids;
  if (const auto* array = column.get_if<Array>()) {
    const auto rows = static_cast<std::size_t>(array->shape[0]);
    if (array->data.size() != rows * array->item_size()) reject("rows of " + to_string(*array));
    for (std::size_t row = 0; row < rows; ++row) ids.push_back(id_at(*array, row));
  } else {
    for (const Value& item : column.is<List>() ? column.as<List>() : column.as<Tuple>().items) {
      ids.push_back(id_of(item));
    }
  }
  for (const RowId& id : ids) {
    if (id.index() != ids.front().index()) {
      reject(fmt::format("{} mixed with {}", kind_of(ids.front()), kind_of(id)));
    }
    if (std::holds_alternative<double>(id) && std::isnan(std::get<double>(id))) reject("NaN");
  }
  return ids;
}

}  // namespace gatherd::client
