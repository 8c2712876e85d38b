#include "record/reading/value_feed.h"

#include "record/curves.h"

namespace gatherd::record {

ValueFeed::ValueFeed(const std::string& dir, bool follow, std::uint64_t joined_lines)
    : joined_(dir,
              {.inspect = [&](const Row& row, std::uint64_t /*offset*/) { current_part_of(row); },
               .most_lines = joined_lines}),
      lines_(dir, follow) {}

std::optional<ValueFeed::Item> ValueFeed::next() {
  if (auto row = joined_.next()) return Item{std::move(*row)};
  while (const auto line = lines_.next()) {
    if (++lines_passed_ <= joined_.lines()) continue;
    if (auto row = lines_.row_of(*line)) return current_part_of(std::move(*row));
  }
  return std::nullopt;
}

ValueFeed::Item ValueFeed::current_part_of(Row row) {
  constexpr std::size_t kept_points = 32;
  const std::string prefix = series_prefix(row);
  const RowOrigins origins(row, ++rows_);
  bool displaces = false;
  for (Dict* values : {&row.metrics, &row.text}) {
    Dict current;
    for (const auto& [label, value] : *values) {
      const auto& key = label.as<std::string>();
      auto& [curve, known_from] = trails_[prefix + key];
      const auto change = curve.add({row.step, origins.of(key, !value.is<None>()), true},
                                    origins.rewinds_through(key), row.attempt > 0 ? INT64_MAX : -1);
      // Too far back to compare. Only a late row would be worse than what is there.
      const bool is_beyond_reach = row.step < known_from && !change.rewound && !row.late;
      if (change.is_current) known_from = std::min(known_from, row.step);
      if (change.is_current || is_beyond_reach) current.append(label, value);
      displaces = displaces || change.displaces || is_beyond_reach;
      if (const auto& points = curve.points(); points.size() >= 2 * kept_points)
        curve.forget_before(known_from = points[kept_points].step);
    }
    *values = std::move(current);
  }
  return {std::move(row), displaces};
}

}  // namespace gatherd::record
