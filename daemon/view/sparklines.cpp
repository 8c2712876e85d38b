#include "daemon/view/sparklines.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <span>

#include "base/text.h"
#include "daemon/view/labels.h"
#include "record/curves.h"
#include "record/recent_points.h"

namespace gatherd::cli {
namespace {

/// A value that is not finite shows as "!".
std::string sparkline_of(const std::vector<double>& values) {
  constexpr std::array<std::string_view, 8> bars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value / 2);
    high = std::max(high, value / 2);
  }
  std::string line;
  for (const double value : values) {
    const double share = high > low ? ((value / 2) - low) / (high - low) : 0.5;
    line += std::isfinite(value) ? bars.at(static_cast<std::size_t>(std::lround(share * 7))) : "!";
  }
  return line;
}

}  // namespace

void Sparklines::add(const Row& row) {
  constexpr std::size_t most_lines = 500;
  headlines_.learn_from(row);
  const std::string prefix = record::series_prefix(row);
  for (const record::RowValue& own : timeline_.add(row, ++rows_)) {
    const auto value = record::scalar_of(own.item->second);
    const std::string name = prefix + own.key();
    const bool is_headline = headlines_.has(own.key());
    if (!value || (lines_.size() >= (is_headline ? 2 : 1) * most_lines && !names_.contains(name)))
      continue;
    const std::size_t number = names_.intern(name);
    if (number == lines_.size()) lines_.push_back({printable(name), is_headline});
    std::vector<Point>& recent = lines_[number].recent;
    recent.push_back({own.origin, *value});
    if (recent.size() > 8 * points) recent.erase(recent.begin(), recent.begin() + (4 * points));
  }
}

std::string Sparklines::text(const Terminal& terminal, std::size_t most_lines) {
  timeline_.settle();
  constexpr std::size_t value_width = 12;
  const std::size_t columns = terminal.is_interactive ? terminal.columns : 100;
  std::vector<Line*> shown;
  for (Line& line : lines_) {
    if (!std::ranges::all_of(line.recent, &record::Origin::is_replaced, &Point::origin))
      shown.push_back(&line);
  }
  std::ranges::stable_partition(shown, &Line::is_headline);
  std::vector<std::string> labels(std::min(shown.size(), std::max<std::size_t>(most_lines, 1)));
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = shown[i]->name;
  labels = short_labels(std::move(labels), columns / 2);
  std::size_t name_width = 0;
  for (const std::string& label : labels)
    name_width = std::max(
        name_width, std::min(width_of(label),
                             std::max(columns / 2, columns - std::min(columns, value_width + 12))));
  const std::size_t room = std::min(columns - name_width - value_width - 3, points);
  std::string text;
  for (std::size_t i = 0; i < shown.size(); ++i) {
    if (i + 1 >= most_lines && i + 1 < shown.size())
      return text +
             terminal.paint(Colour::faint,
                            fmt::format("and {} more; choose with --keys", shown.size() - i)) +
             "\n";
    const auto current = record::current_among(std::span(shown[i]->recent));
    const std::span all(current);
    std::vector<double> values;
    for (const Point* point : all.last(std::min(room, all.size()))) values.push_back(point->value);
    text += fmt::format("{} {:>{}.6g}  {}\n", padded(cut_to(labels[i], name_width), name_width),
                        all.back()->value, value_width,
                        terminal.paint(Colour::cyan, sparkline_of(values)));
  }
  return text;
}

}  // namespace gatherd::cli
