#include "gatherd/array.h"

#include <fmt/format.h>

#include "base/storage.h"
#include "gatherd/error.h"

namespace gatherd {

std::string_view name_of(DType dtype) {
  static constexpr std::array<std::string_view, 16> names = {
      "bool",    "int8",   "int16",         "int32",      "int64",    "uint8",
      "uint16",  "uint32", "uint64",        "float16",    "bfloat16", "float32",
      "float64", "opaque", "float8_e4m3fn", "float8_e5m2"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

void Shape::push_back(std::int64_t extent) {
  if (size_ == max_size) {
    throw InvalidArgument(fmt::format("a tensor may have at most {} dimensions", max_size));
  }
  extents_[size_++] = extent;
}

std::optional<std::int64_t> Shape::element_count() const {
  constexpr std::int64_t most = std::int64_t{1} << 56;
  std::int64_t nonzero_product = 1;
  bool has_zero = false;
  for (const std::int64_t extent : *this) {
    if (extent < 0) return std::nullopt;
    if (extent == 0) {
      has_zero = true;
    } else if (__builtin_mul_overflow(nonzero_product, extent, &nonzero_product) ||
               nonzero_product > most) {
      return std::nullopt;
    }
  }
  return has_zero ? 0 : nonzero_product;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    text += fmt::format("{}{}", text.size() > 1 ? ", " : "", extent);
  }
  return text + "]";
}

Bytes Array::aligned_copy(const void* source, std::size_t size) {
  return copy_of({static_cast<const char*>(source), size});
}

void Array::require(DType wanted) const {
  if (dtype != wanted) {
    throw InvalidArgument(
        fmt::format("the array holds {}, not {}", name_of(dtype), name_of(wanted)));
  }
}

}  // namespace gatherd
