#include "daemon/view/sparklines.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "base/text.h"
#include "record/curves.h"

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
  constexpr std::size_t most_curves = 500;
  if (row.late) return;
  const std::string prefix = record::series_prefix(row);
  for (const auto& [key, metric] : row.metrics) {
    const auto value = record::scalar_of(metric);
    const std::string name = prefix + key.as<std::string>();
    if (!value || (curves_.size() == most_curves && !places_.contains(name))) continue;
    const std::size_t place = places_.intern(name);
    if (place == curves_.size()) curves_.push_back({printable(name), {}});
    std::deque<double>& values = curves_[place].values;
    values.push_back(*value);
    if (values.size() > points) values.pop_front();
  }
}

std::string Sparklines::text(const Terminal& terminal, std::size_t most_lines) const {
  constexpr std::size_t value_width = 12;
  const std::size_t columns = terminal.is_interactive ? terminal.columns : 100;
  std::size_t name_width = 0;
  for (const Curve& curve : curves_)
    name_width = std::max(name_width, std::min(width_of(curve.name), columns / 2));
  const auto room = static_cast<std::ptrdiff_t>(columns - name_width - value_width - 3);
  std::string text;
  for (std::size_t i = 0; i < curves_.size(); ++i) {
    if (i + 1 >= most_lines && i + 1 < curves_.size())
      return text +
             terminal.paint(Colour::faint,
                            fmt::format("and {} more; choose with --keys", curves_.size() - i)) +
             "\n";
    const auto& [name, values] = curves_[i];
    text += fmt::format(
        "{} {:>{}.6g}  {}\n", padded(cut_to(name, name_width), name_width), values.back(),
        value_width,
        terminal.paint(
            Colour::cyan,
            sparkline_of({values.end() - std::min(room, std::ssize(values)), values.end()})));
  }
  return text;
}

}  // namespace gatherd::cli
