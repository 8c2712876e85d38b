#include "record/writing/tensorboard.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <charconv>
#include <filesystem>

#include "os/process.h"
#include "proto/wire_limits.h"
#include "record/curves.h"
#include "record/recent_points.h"
#include "record/writing/event_format.h"

namespace gatherd::record {
namespace {

/// Empty unless it is a list of numbers.
std::vector<double> numbers_in(const Value& value) {
  std::vector<double> numbers;
  if (!value.is<List>()) return numbers;
  for (const Value& item : value.as<List>()) {
    const auto number = scalar_of(item);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

/// The key of the histogram that an item and its successor are the edges and counts of, if any.
std::optional<std::string> histogram_key(const Dict::Item& edges, const Dict::Item& counts) {
  constexpr std::string_view suffix = "/edges";
  const auto& name = edges.first.as<std::string>();
  if (!name.ends_with(suffix)) return std::nullopt;
  std::string key = name.substr(0, name.size() - suffix.size());
  return counts.first == key + "/counts" ? std::optional(key) : std::nullopt;
}

}  // namespace

std::string next_event_file(const std::string& dir) {
  constexpr std::string_view prefix = "events.out.tfevents.";
  auto seconds = static_cast<std::int64_t>(os::wall_time());
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(dir, ignored)) {
    const std::string name = entry.path().filename();
    std::uint32_t earlier = 0;
    if (name.starts_with(prefix))
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), earlier);
    seconds = std::max(seconds, std::int64_t{earlier} + 1);
  }
  return fmt::format("{}/{}{:010}.gatherd", dir, prefix, seconds);
}

TensorBoard::Tag* TensorBoard::tag_named(Tags& tags, std::string_view key) {
  if (tag_count_ == limits::keys && !tags.keys.contains(key)) {
    report(fmt::format("there are over {} tags", limits::keys));
    return nullptr;
  }
  const std::uint32_t number = tags.keys.intern(key);
  if (number < tags.tags.size()) return &tags.tags[number];
  ++tag_count_;
  return &tags.tags.emplace_back();
}

void TensorBoard::add(const Row& row, std::span<const RowValue> values) {
  constexpr std::size_t most_unwritten = 64 * limits::mib;
  if (unwritten_bytes_ > most_unwritten) return;
  const std::string prefix = series_prefix(row);
  if (tags_.size() == limits::phases_per_attempt && !tags_.contains(prefix))
    return report(fmt::format("there are over {} phases and groups", tags_.size()));
  Tags& tags = tags_[prefix];
  for (const auto& [field, item, origin, comes_again] : values) {
    const auto& key = item->first.as<std::string>();
    Point point{origin, row.time};
    if (field == &Row::text) {
      point.encoded = std::make_unique<std::string>();
      events::append_text(*point.encoded, prefix + key, item->second.as<std::string>());
      add(prefix, tags, key, std::move(point));
    } else if (const auto number = scalar_of(item->second); number || !origin.has_value) {
      point.number = number.value_or(0);
      add(prefix, tags, key, std::move(point));
    } else if (field == &Row::metrics && item + 1 != row.metrics.end()) {
      const auto histogram = histogram_key(*item, item[1]);
      if (!histogram) continue;
      const std::vector<double> edges = numbers_in(item->second);
      const std::vector<double> counts = numbers_in(item[1].second);
      if (counts.empty() || edges.size() != counts.size() + 1) continue;
      point.encoded = std::make_unique<std::string>();
      events::append_histogram(*point.encoded, prefix + *histogram, edges, counts);
      add(prefix, tags, *histogram, std::move(point));
    }
  }
  for (const auto& [lap, encoded] : std::exchange(appended_, {}))
    append_event(lap, row.time, row.step, encoded, false);
}

void TensorBoard::add(const std::string& prefix, Tags& tags, std::string_view key, Point point) {
  Tag* tag = tag_named(tags, key);
  if (tag == nullptr) return;
  const Origin& origin = point.origin;
  if (!tag->points.empty() && tag->points.back().origin.leg != origin.leg)
    tag->has_several_legs = true;
  const Position position(origin.lap(), origin.step);
  if (tag->is_outdated || position <= tag->end || origin.is_replaced() ||
      origin.leg->is_undecided_at(origin.step)) {
    tag->is_outdated = is_outdated_ = true;
  } else if (origin.has_value) {
    tag->end = position;
    point.shown_in = origin.lap();
    if (point.encoded) {
      appended_[origin.lap()] += *point.encoded;
    } else {
      events::append_scalar(appended_[origin.lap()], prefix, key, point.number);
    }
  }
  constexpr std::size_t all_points = 1U << 16U;
  const std::size_t kept =
      point.encoded ? 2 : std::clamp<std::size_t>(all_points / tag_count_, 2, 1024);
  tag->points.push_back(std::move(point));
  if (tag->points.size() < 2 * kept) return;
  if (tag->is_outdated) bring_up_to_date(prefix, key, *tag);
  forget_oldest(*tag, tag->points.size() - kept);
}

void TensorBoard::forget_oldest(Tag& tag, std::size_t count) {
  constexpr std::uint32_t laps_known = 16;
  for (const Point& point : std::span(tag.points).first(count)) {
    if (!point.shown_in) continue;
    const Origin& origin = point.origin;
    if (tag.forgotten.empty() || tag.forgotten.back().first != origin.leg)
      tag.forgotten.emplace_back(origin.leg, origin.step);
    tag.forgotten.back().second = std::max(tag.forgotten.back().second, origin.step);
  }
  tag.points.erase(tag.points.begin(), tag.points.begin() + static_cast<std::ptrdiff_t>(count));
  tag.first_known_lap = std::max(tag.end.first, laps_known) - laps_known;
  // One entry for each leg, with its highest step.
  std::ranges::sort(tag.forgotten, std::greater());
  tag.forgotten.erase(
      std::ranges::unique(tag.forgotten, {}, [](const auto& entry) { return entry.first; }).begin(),
      tag.forgotten.end());
  std::erase_if(tag.forgotten, [&](const auto& entry) {
    const auto& [leg, step] = entry;
    return leg->verdict.lap < tag.first_known_lap ||
           (leg->steps.lowest() == step && leg->is_replaced_at(step));
  });
}

std::int64_t TensorBoard::fixed_through(const Tag& tag, std::uint32_t lap) {
  std::int64_t fixed = lap < tag.first_known_lap ? no_step : -1;
  for (auto [leg, step] : tag.forgotten) {
    for (const StepRange& range : leg->verdict.replaced) {
      if (step <= range.last) step = std::min(step, range.first - 1);
    }
    if (leg->verdict.lap == lap && step >= leg->steps.lowest()) fixed = std::max(fixed, step);
  }
  return fixed;
}

std::size_t TensorBoard::bring_up_to_date(const std::string& prefix, std::string_view key,
                                          Tag& tag) {
  // By lap, the points that its file should show, and the first step at which it is wrong.
  std::map<std::uint32_t, std::vector<Point*>> current;
  std::map<std::uint32_t, std::int64_t> fixed;
  std::map<std::uint32_t, std::int64_t> wrong_from;
  const auto note_wrong = [&](std::uint32_t lap, std::int64_t step) {
    if (!fixed.contains(lap)) fixed[lap] = fixed_through(tag, lap);
    if (step > fixed[lap])
      wrong_from[lap] = std::min(wrong_from.try_emplace(lap, step).first->second, step);
  };
  const auto undecided = std::ranges::stable_partition(tag.points, [](const Point& point) {
    return point.shown_in || !point.origin.leg->is_undecided_at(point.origin.step);
  });
  tag.is_outdated = !undecided.empty();
  std::vector<bool> stays(tag.points.size());
  for (Point* point : current_among(std::span(tag.points.begin(), undecided.begin()))) {
    const std::uint32_t lap = point->origin.lap();
    if (!point->origin.has_value) continue;
    current[lap].push_back(point);
    stays[static_cast<std::size_t>(point - tag.points.data())] = point->shown_in == lap;
    if (point->shown_in != lap) note_wrong(lap, point->origin.step);
  }
  for (std::size_t i = 0; i < stays.size(); ++i) {
    Point& point = tag.points[i];
    if (const auto lap = stays[i] ? std::nullopt : std::exchange(point.shown_in, {}))
      note_wrong(*lap, point.origin.step);
  }
  std::size_t written = 0;
  for (const auto& [lap, from] : wrong_from) {
    const std::vector<Point*>& points = current[lap];
    // Only a point can erase, so where that step has none, it starts with the one before.
    auto next = std::ranges::upper_bound(points, from, {},
                                         [](const Point* point) { return point->origin.step; });
    if (next != points.begin() && (*(next - 1))->origin.step >= fixed[lap]) --next;
    for (const auto first = next; next != points.end(); ++next, ++written) {
      Point& point = **next;
      std::string encoded = point.encoded ? *point.encoded : "";
      if (!point.encoded) events::append_scalar(encoded, prefix, key, point.number);
      append_event(lap, point.time, point.origin.step, encoded, next == first);
      point.shown_in = lap;
    }
  }
  if (!current.empty() && !current.rbegin()->second.empty()) {
    const auto& [lap, points] = *current.rbegin();
    tag.end = {lap, std::max(points.back()->origin.step, fixed_through(tag, lap))};
  }
  return written;
}

void TensorBoard::reconsider() {
  for (auto& [prefix, tags] : tags_) {
    for (Tag& tag : tags.tags) tag.is_outdated = tag.is_outdated || tag.has_several_legs;
  }
  is_outdated_ = true;
}

void TensorBoard::bring_all_up_to_date() {
  // Guests may amend all the time, and the file must not grow by many points for each.
  constexpr std::chrono::milliseconds rest_per_point{10};
  constexpr int rest_for_work = 20;
  const core::Time start = os::now();
  std::size_t written = 0;
  is_outdated_ = false;
  for (auto& [prefix, tags] : tags_) {
    std::size_t most = 0;
    for (std::size_t i = 0; i < tags.tags.size(); ++i) {
      Tag& tag = tags.tags[i];
      if (tag.is_outdated)
        most = std::max(most, bring_up_to_date(prefix, tags.keys.names()[i], tag));
      is_outdated_ = is_outdated_ || tag.is_outdated;
    }
    written += most;
  }
  const core::Duration rest = (rest_per_point * written) + (rest_for_work * (os::now() - start));
  next_update_ = os::now() + std::min<core::Duration>(rest, std::chrono::minutes(1));
}

void TensorBoard::begin_writing() {
  bring_all_up_to_date();
  next_update_ = {};
  is_writing_ = true;
}

void TensorBoard::append_event(std::uint32_t lap, double time, std::int64_t step,
                               std::string_view values, bool may_replace) {
  constexpr std::uint32_t most_laps = 4096;
  if (!is_writing_) return;
  if (lap >= most_laps) return report(fmt::format("there are over {} laps", most_laps));
  File& file = files_[lap];
  const std::size_t before = file.unwritten.size();
  if (before == 0) laps_to_write_.push_back(lap);
  if (!std::exchange(file.has_version, true)) events::append_version(file.unwritten, time);
  // The Python loader replaces a point only if the step has gone down.
  if (may_replace && step < INT64_MAX) events::append_summary(file.unwritten, time, step + 1, {});
  events::append_summary(file.unwritten, time, step, values);
  unwritten_bytes_ += file.unwritten.size() - before;
}

void TensorBoard::write(bool at_once) {
  if (is_outdated_ && (at_once || os::now() >= next_update_)) bring_all_up_to_date();
  std::erase_if(laps_to_write_, [&](std::uint32_t lap) {
    write(lap, files_[lap]);
    return files_[lap].unwritten.empty();
  });
}

void TensorBoard::write(std::uint32_t lap, File& file) try {
  const std::string dir = lap == 0 ? dir_ : fmt::format("{}/lap-{}", dir_, lap);
  os::Descriptor of_later_lap;
  os::Descriptor& open = lap == 0 ? first_file_ : of_later_lap;
  if (!open) {
    os::make_directories(dir);
    if (file.path.empty()) file.path = next_event_file(dir);
    open = os::open_file(file.path, O_WRONLY | O_CREAT | O_APPEND);
  }
  const std::size_t written = os::write_fully(open.get(), file.unwritten);
  if (written < file.unwritten.size()) report(os::failure_text("write in", dir));
  file.unwritten.erase(0, written);
  if (lap > 0) file.unwritten.shrink_to_fit();
  unwritten_bytes_ -= written;
} catch (const Error& error) {
  report(error.what());
}

void TensorBoard::report(const std::string& failure) {
  if (!std::exchange(has_complained_, true)) complain_("TensorBoard may lack points: " + failure);
}

}  // namespace gatherd::record
