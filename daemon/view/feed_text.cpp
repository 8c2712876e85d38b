#include "daemon/view/feed_text.h"

#include <fmt/format.h>

#include <cmath>
#include <ctime>

#include "base/json.h"
#include "base/text.h"
#include "daemon/view/labels.h"
#include "record/curves.h"

namespace gatherd::cli {
namespace {

constexpr std::size_t clock_width = 9;

std::string clock_of(double time) {
  const auto seconds = static_cast<std::time_t>(std::min(time, 1e11));
  std::tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{:02}:{:02}:{:02} ", local.tm_hour, local.tm_min, local.tm_sec);
}

/// What sets a row apart, such as "(late)", each after two spaces.
std::string remarks_on(const Row& row, std::string text) {
  if (row.attempt > 0) text += fmt::format("  (attempt {})", row.attempt);
  if (row.late) text += "  (late)";
  if (row.amends) text += "  (amends)";
  if (row.guests > 0) text += fmt::format("  (guests: {})", row.guests);
  if (!row.dropped.empty()) text += "  (calls were dropped)";
  if (row.group) text += fmt::format("  (group: {})", printable(record::group_label(row)));
  if (!row.missing.empty())
    text += fmt::format("  (missing: {})", brief(List(row.missing.begin(), row.missing.end())));
  for (const auto& [name, note] : {std::pair("differs", &row.differs),
                                   {"nonfinite", &row.nonfinite},
                                   {"errors", &row.errors}}) {
    if (!note->empty()) text += fmt::format("  ({}: {})", name, brief(*note));
  }
  return text;
}

std::string plain_row(const Row& row, const Headlines& headlines) {
  std::string text = fmt::format("{} step {}", brief(row.phase), brief(row.step));
  for (const Dict::Item* item : headlines.in_order(row))
    text += fmt::format("  {}={}", brief(item->first), brief(item->second));
  for (const auto& [key, value] : row.text)
    text += fmt::format("  {}={}", brief(key), to_json(value));
  return text;
}

/// A line for each, as far as it fits.
std::string text_lines(const Row& row, const Terminal& terminal) {
  std::string lines;
  for (const auto& [key, value] : row.text) {
    lines += cut_to(fmt::format("{:{}}{}: {}", "", clock_width, brief(key), brief(value)),
                    terminal.columns) +
             "\n";
  }
  return lines;
}

std::string entry_text(const FeedItem& item, const Terminal& terminal) {
  Colour colour = item.level == "error" ? Colour::red : Colour::faint;
  if (item.level == "warning") colour = Colour::yellow;
  std::string text;
  const std::string whole =
      clock_of(item.time) + (item.level.empty() ? "" : item.level + ": ") + item.message;
  for (const std::string_view line : lines_of(whole)) {
    const std::string indent(text.empty() ? 0 : clock_width, ' ');
    text +=
        terminal.paint(colour, terminal.wrap(indent + std::string(line), clock_width + 4)) + "\n";
  }
  return text;
}

}  // namespace

std::string brief(const Value& value, int digits) {
  if (const auto* real = value.get_if<double>()) {
    const std::string_view name = nonfinite_name(*real);
    return name.empty() ? fmt::format("{:.{}g}", *real, digits) : std::string(name);
  }
  if (const auto* text = value.get_if<std::string>()) return printable(*text);
  const auto* list = value.get_if<List>();
  if (list == nullptr) return to_json(value);
  std::string text;
  for (const Value& item : *list) text += (text.empty() ? "" : ",") + brief(item, digits);
  return "[" + clip(text, 120) + "]";
}

std::size_t FeedText::column_width(const std::string& name, std::size_t needed) {
  constexpr std::size_t most_columns = 4096;
  if (widths_.size() > most_columns) widths_.clear();
  std::size_t& width = widths_[name];
  return width = std::max(width, needed);
}

std::string FeedText::aligned_row(const Row& row, const std::string& remarks,
                                  const Terminal& terminal) {
  constexpr std::size_t room_for_count = 5;
  const std::string phase = cut_to(brief(row.phase), 12);
  const std::string step = brief(row.step);
  const std::string head =
      padded(phase, column_width("phase", std::max<std::size_t>(width_of(phase), 5))) + " " +
      right_aligned(step, column_width("step", std::max<std::size_t>(step.size(), 4)));
  std::string text = terminal.paint(Colour::bold, head);
  std::size_t used = clock_width + width_of(head);
  std::size_t left = row.metrics.size();
  // No terminal has room for more.
  constexpr std::size_t most_keys = 64;
  std::vector<const Dict::Item*> items = headlines_.in_order(row);
  items.resize(std::min(items.size(), most_keys));
  std::vector<std::string> names(items.size());
  std::ranges::transform(items, names.begin(), [](const auto* item) { return brief(item->first); });
  names = short_labels(std::move(names), 24);
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Value& value = items[i]->second;
    // A name that cannot be shortened has the line to itself.
    const std::string name = i > 0 ? names[i] : cut_to(names[i], terminal.columns / 2);
    const std::string number = cut_to(brief(value, 5), 20);
    const std::size_t width = column_width(
        "=" + name, std::max<std::size_t>(width_of(number), value.is<double>() ? 8 : 0));
    const std::size_t needed = 3 + width_of(name) + width;
    if (used + needed + (left > 1 ? room_for_count : 0) > terminal.columns) break;
    const bool is_nonfinite = !std::isfinite(record::scalar_of(value).value_or(0));
    text += "  " + terminal.paint(Colour::cyan, name) + " " +
            terminal.paint(is_nonfinite ? Colour::red : Colour::plain, padded(number, width));
    used += needed;
    --left;
  }
  const std::string count = left > 0 ? fmt::format(" +{}", left) : "";
  text += terminal.paint(Colour::faint, count);
  if (used + count.size() + width_of(remarks) <= terminal.columns)
    return text + terminal.paint(Colour::yellow, remarks);
  return text + "\n" +
         terminal.paint(Colour::yellow,
                        cut_to(std::string(clock_width, ' ') + remarks, terminal.columns));
}

std::string FeedText::line_of(const FeedItem& item, const Terminal& terminal) {
  if (!item.row) return entry_text(item, terminal);
  headlines_.learn_from(*item.row);
  const std::string remarks = remarks_on(*item.row, item.remark);
  return terminal.paint(Colour::faint, clock_of(item.time)) +
         (terminal.is_interactive
              ? aligned_row(*item.row, remarks, terminal) + "\n" + text_lines(*item.row, terminal)
              : plain_row(*item.row, headlines_) + remarks + "\n");
}

}  // namespace gatherd::cli
