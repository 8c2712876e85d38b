#include "daemon/view/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <clocale>
#include <cwchar>

#include "os/file.h"
#include "os/process.h"

namespace gatherd::cli {
namespace {

/// The bytes and the width of the longest start of `text` that fits in `width`.
std::pair<std::size_t, std::size_t> measure(std::string_view text, std::size_t width) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  std::pair<std::size_t, std::size_t> taken;
  while (taken.first < text.size()) {
    std::mbstate_t state{};
    wchar_t letter = L'?';
    const std::size_t size =
        std::mbrtowc(&letter, text.data() + taken.first, text.size() - taken.first, &state);
    const auto cells = static_cast<std::size_t>(std::abs(wcwidth(letter)));
    if (taken.second + cells > width) break;
    taken = {taken.first + (size >= 1 && size <= 4 ? size : 1), taken.second + cells};
  }
  uselocale(before);
  return taken;
}

}  // namespace

Terminal Terminal::of_output() {
  if (isatty(STDOUT_FILENO) == 0) return {};
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return {.is_interactive = true,
          .has_colour = !os::variable("NO_COLOR") && os::variable("TERM") != "dumb",
          .columns = size.ws_col >= 40 ? size.ws_col : 80U,
          .lines = size.ws_row >= 8 ? size.ws_row : 24U};
}

std::string Terminal::paint(Colour colour, std::string_view text) const {
  if (!has_colour || colour == Colour::plain || text.empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

std::string Terminal::wrap(std::string_view line, std::size_t indent) const {
  if (!is_interactive) return std::string(line);
  std::string text;
  for (std::size_t room = columns;; room = columns - indent) {
    const std::size_t fits = measure(line, room).first;
    if (fits == line.size()) return text.append(line);
    const std::size_t space = line.rfind(' ', fits);
    const bool at_space = space != std::string_view::npos && space > fits / 3;
    text.append(line.substr(0, at_space ? space : fits)).append("\n").append(indent, ' ');
    line.remove_prefix(at_space ? space + 1 : fits);
  }
}

std::size_t width_of(std::string_view text) { return measure(text, SIZE_MAX).second; }

std::string cut_to(std::string_view text, std::size_t width) {
  if (measure(text, width).first == text.size()) return std::string(text);
  return width == 0 ? "" : std::string(text.substr(0, measure(text, width - 1).first)) + "…";
}

std::string padded(std::string_view text, std::size_t width) {
  return std::string(text).append(width - std::min(width, width_of(text)), ' ');
}

std::string right_aligned(std::string_view text, std::size_t width) {
  return std::string(width - std::min(width, width_of(text)), ' ').append(text);
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view& line = lines.emplace_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
  }
  return lines;
}

void Output::print(std::string_view text) {
  unwritten_ += text;
  if (unwritten_.size() > 32768) flush();
}

void Output::flush() {
  if (os::write_fully(STDOUT_FILENO, unwritten_) != unwritten_.size()) {
    if (errno == EPIPE) throw Closed();
    os::throw_failure("write the output", "");
  }
  unwritten_.clear();
}

}  // namespace gatherd::cli
