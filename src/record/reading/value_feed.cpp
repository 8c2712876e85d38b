#include "record/reading/value_feed.h"

#include "record/launches.h"

namespace gatherd::record {

ValueFeed::ValueFeed(const std::string& dir, bool follow, std::uint64_t joined_lines)
    : dir_(dir),
      joined_(dir, {.most_lines = joined_lines}),
      lines_(dir, follow),
      revision_(joined_.timeline().revision()) {
  joined_.timeline().stop_waiting();
}

std::optional<ValueFeed::Item> ValueFeed::next() {
  if (auto row = joined_.next()) return Item{std::move(*row)};
  while (ready_.empty()) {
    const auto line = lines_.next();
    if (!line) break;
    if (++lines_passed_ <= joined_.lines()) continue;
    if (auto row = lines_.row_of(*line))
      add(std::move(*row), static_cast<std::int64_t>(lines_.offset_of(*line)));
  }
  if (lines_.finished() && !held_.empty()) {
    joined_.timeline().stop_waiting();
    release();
  }
  if (ready_.empty()) return std::nullopt;
  Item item = std::move(ready_.front());
  ready_.pop_front();
  return item;
}

void ValueFeed::add(Row row, std::int64_t offset) {
  Timeline& timeline = joined_.timeline();
  // A file that was edited starts its offsets again.
  order_ = std::max(order_ + 1, offset);
  Held& held = held_.emplace_back(Held{std::make_unique<Row>(std::move(row))});
  held.values = timeline.add(*held.row, order_);
  if (timeline.is_unsettled()) {
    // How an attempt began matters only where it meets the curves of those before it.
    const auto meets_a_curve = [](const RowValue& value) {
      const Leg& leg = *value.origin.leg;
      return leg.pass.first > 0 && (leg.pass.second < 0 || !leg.was_judged);
    };
    if (std::ranges::any_of(held.values, meets_a_curve)) note_launches(dir_, timeline);
    timeline.settle();
  }
  if (std::exchange(revision_, timeline.revision()) != timeline.revision())
    ready_.push_back({{.time = held.row->time, .step = held.row->step}, true, true});
  release();
}

void ValueFeed::release() {
  for (Held& held : held_) {
    std::map<std::uint32_t, Item> by_lap;
    std::erase_if(held.values, [&](const RowValue& value) {
      if (value.origin.leg->is_undecided_at(value.origin.step)) return false;
      offer(*held.row, value, by_lap);
      return true;
    });
    for (auto& [lap, item] : by_lap) ready_.push_back(std::move(item));
  }
  std::erase_if(held_, [](const Held& held) { return held.values.empty(); });
}

void ValueFeed::offer(const Row& row, const RowValue& value,
                      std::map<std::uint32_t, Item>& by_lap) {
  Timeline& timeline = joined_.timeline();
  const Origin& origin = value.origin;
  if (value.field == &Row::errors || value.field == &Row::of_guests || origin.is_replaced() ||
      (origin.late && value.comes_again))
    return;
  const auto rival = timeline.rival_of(timeline.series_of(row), value);
  if (rival && rival->outranks(origin)) return;
  Item& item = by_lap[origin.lap()];
  if (!item.row.lap) {
    item.row = {.time = row.time,
                .phase = row.phase,
                .step = row.step,
                .group = row.group,
                .lap = origin.lap()};
  }
  (item.row.*value.field).append(value.item->first, value.item->second);
  item.displaces = item.displaces || value.comes_again || rival;
}

}  // namespace gatherd::record
