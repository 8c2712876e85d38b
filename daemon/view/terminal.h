#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gatherd::cli {

enum class Colour : std::uint8_t {
  plain = 0,
  bold = 1,
  faint = 2,
  red = 31,
  green = 32,
  yellow = 33,
  cyan = 36
};

/// Standard output as it is now. A pipe has no colour and no edge.
struct Terminal {
  bool is_interactive = false;
  bool has_colour = false;
  std::size_t columns = SIZE_MAX;
  std::size_t lines = SIZE_MAX;

  static Terminal of_output();

  [[nodiscard]] std::string paint(Colour colour, std::string_view text) const;
  /// Breaks one line at spaces, and indents the continuations.
  [[nodiscard]] std::string wrap(std::string_view line, std::size_t indent) const;
};

// These take text that is `printable` and has no colour.

std::size_t width_of(std::string_view text);
/// Cuts text that is too wide, and marks the cut.
std::string cut_to(std::string_view text, std::size_t width);
std::string padded(std::string_view text, std::size_t width);
std::string right_aligned(std::string_view text, std::size_t width);

/// Without their endings, which may be LF or CRLF.
std::vector<std::string_view> lines_of(std::string_view text);

/// Collects what goes to standard output.
class Output {
 public:
  /// Thrown once the reader has closed the pipe, which is no failure.
  struct Closed : std::exception {};

  void print(std::string_view text);
  void flush();

 private:
  std::string unwritten_;
};

}  // namespace gatherd::cli
