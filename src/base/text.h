#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace gatherd {

bool is_utf8(std::string_view text);
/// Takes any 32-bit units, as NumPy's strings hold them, and keeps their order when sorted.
std::string utf8_of_utf32(std::string_view units);

/// Without the spaces, tabs and line breaks around it.
std::string_view trimmed(std::string_view text);
/// The trimmed items between commas and line breaks.
std::vector<std::string_view> split_list(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);

/// Escapes what a terminal or a log reader would act on: control characters, line breaks,
/// direction overrides, and bytes that are not UTF-8.
std::string printable(std::string_view text);

/// `printable`, cut to 200 bytes, in double quotes.
std::string quote(std::string_view text);

/// Valid UTF-8 of at most `max_bytes`, which must be 3 or more. A cut is marked with "...".
std::string clip(std::string_view text, std::size_t max_bytes);

}  // namespace gatherd
