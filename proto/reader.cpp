#include "proto/reader.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gatherd::proto {

std::uint64_t Reader::varint() {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = get<std::uint8_t>();
    number |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
  throw Malformed("a varint has over 10 bytes");
}

void Reader::require_utf8(std::string_view text) {
  if (!is_utf8(text)) throw Malformed(fmt::format("the text {} is not UTF-8", quote(text)));
}

Shape Reader::shape() {
  Shape shape;
  const std::size_t dimensions = count(sizeof(std::int64_t), Shape::max_size);
  for (std::size_t axis = 0; axis < dimensions; ++axis) shape.push_back(get<std::int64_t>());
  if (!shape.element_count()) {
    throw Malformed(fmt::format("no array can have the shape {}", to_string(shape)));
  }
  return shape;
}

void Reader::expect_end() const {
  if (!done()) throw Malformed(fmt::format("{} bytes follow the last field", rest_.size()));
}

void Reader::throw_unknown(std::string_view what, unsigned code) {
  throw Malformed(fmt::format("{} is no known {}", code, what));
}

void Reader::throw_count(std::size_t count, std::size_t most) const {
  if (count > most) {
    throw Malformed(fmt::format("a length of {} is over the limit of {}", count, most));
  }
  throw Malformed(
      fmt::format("a length of {} does not fit in the {} bytes left", count, rest_.size()));
}

void Reader::throw_cut_off(std::uint64_t size) const {
  throw Malformed(
      fmt::format("the message is cut off: {} bytes are needed, {} left", size, rest_.size()));
}

}  // namespace gatherd::proto
