#include "base/text.h"

#include <fmt/format.h>
#include <utf8/unchecked.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>

namespace gatherd {
namespace {

struct CodePoint {
  std::uint32_t value = 0;
  /// 0 if the text does not start with a valid sequence.
  std::size_t size = 0;
};

CodePoint first_code_point(std::string_view text) {
  constexpr std::size_t longest = 4;
  const std::string_view head = text.substr(0, longest);
  const char* next = head.data();
  if (utf8::find_invalid(next, next + head.size()) == next) return {};
  const std::uint32_t value = utf8::unchecked::next(next);
  return {value, static_cast<std::size_t>(next - head.data())};
}

bool steers_display(std::uint32_t value) {
  return value < 0x20 || (value >= 0x7F && value <= 0x9F) || (value >= 0x2028 && value <= 0x202E) ||
         (value >= 0x2066 && value <= 0x2069);
}

}  // namespace

bool is_utf8(std::string_view text) {
  unsigned seen_bits = 0;
  for (const char byte : text) seen_bits |= static_cast<unsigned char>(byte);
  return seen_bits < 0x80 || utf8::is_valid(text.begin(), text.end());
}

std::string utf8_of_utf32(std::string_view units) {
  std::string text;
  for (std::uint32_t point = 0; units.size() >= sizeof(point); units.remove_prefix(sizeof(point))) {
    std::memcpy(&point, units.data(), sizeof(point));
    utf8::unchecked::append(point, std::back_inserter(text));
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(space)));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(",\n", start), text.size());
    items.push_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const CodePoint point = first_code_point(text);
    if (point.size == 0) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else if (point.value == '\n') {
      out += "\\n";
    } else if (steers_display(point.value)) {
      out += fmt::format("\\u{:04x}", point.value);
    } else {
      out += text.substr(0, point.size);
    }
    text.remove_prefix(point.size == 0 ? 1 : point.size);
  }
  return out;
}

std::string quote(std::string_view text) {
  constexpr std::size_t shown_bytes = 200;
  return '"' + clip(printable(text.substr(0, 2 * shown_bytes)), shown_bytes) + '"';
}

std::string clip(std::string_view text, std::size_t max_bytes) {
  std::string out = is_utf8(text) ? std::string(text) : printable(text);
  if (out.size() <= max_bytes) return out;
  std::size_t end = max_bytes - 3;
  while (end > 0 && (static_cast<unsigned char>(out[end]) & 0xC0U) == 0x80) --end;
  out.resize(end);
  return out + "...";
}

}  // namespace gatherd
