#include "record/writing/tensorboard.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <charconv>
#include <filesystem>

#include "os/process.h"
#include "proto/wire_limits.h"
#include "record/curves.h"
#include "record/writing/event_format.h"

namespace gatherd::record {
namespace {

/// TensorBoard reads files in the order of their names, whatever the clock has done in between.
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

TensorBoard::TensorBoard(const std::string& dir, const core::RunHistory& history, Complain complain)
    : dir_(dir + "/tensorboard"), complain_(std::move(complain)) {
  for (const auto& [phase, steps] : history.marks.steps) inherited_[phase] = steps.highest();
}

TensorBoard::Tag* TensorBoard::tag_named(Tags& tags, std::string_view key, const Row& row) {
  if (tag_count_ == limits::keys && !tags.keys.contains(key)) {
    report(fmt::format("there are over {} tags", limits::keys));
    return nullptr;
  }
  const std::uint32_t number = tags.keys.intern(key);
  if (number < tags.tags.size()) return &tags.tags[number];
  ++tag_count_;
  Curve<Scalar>& curve = tags.tags.emplace_back().curve;
  if (const auto last = inherited_.find({row.attempt, row.phase}); last != inherited_.end()) {
    // The attempt has resumed already, and its points up to there must stay.
    curve.add({0, {.attempt = row.attempt}, {}}, -1, INT64_MAX);
    curve.forget_before(std::min(last->second, INT64_MAX - 1) + 1);
  }
  return &tags.tags.back();
}

bool TensorBoard::takes(Tags& tags, const Row& row, const RowOrigins& origins, const Offer& offer) {
  Tag* tag = tag_named(tags, offer.tag, row);
  if (tag == nullptr) return false;
  Curve<Scalar>& curve = tag->curve;
  const bool has_value = offer.scalar || !offer.is_scalar;
  const auto change =
      curve.add({row.step, origins.of(offer.key, has_value), {offer.scalar.value_or(0), row.time}},
                origins.rewinds_through(offer.key), row.attempt > 0 ? INT64_MAX : -1);
  const auto& points = curve.points();
  const bool is_appended = change.is_current && has_value && points.back().step == row.step;
  if (is_appended) {
    const bool is_first = !std::exchange(tag->has_points, true);
    may_replace_ |=
        change.displaces ||
        (is_first && (row.attempt > 0 || !inherited_.empty() || row.source == "reduce"));
  } else if (offer.is_scalar && (change.displaces || (change.is_current && has_value))) {
    tag->outdated_from = std::min(tag->outdated_from.value_or(row.step), row.step);
    is_outdated_ = true;
  }
  constexpr std::size_t all_points = 1U << 16U;
  const std::size_t kept = std::clamp<std::size_t>(all_points / tag_count_, 2, 1024);
  if (points.size() >= 2 * kept) {
    if (tag->outdated_from) {
      std::string values_of_row = std::exchange(values_, {});
      write_again(series_prefix(row), offer.tag, *tag);
      values_ = std::move(values_of_row);
      may_replace_ = true;
    }
    curve.forget_before(points[points.size() - kept].step);
  }
  return is_appended;
}

void TensorBoard::add(const Row& row) {
  constexpr std::size_t most_unwritten = 64 * limits::mib;
  if (unwritten_.size() > most_unwritten) return;
  const std::string prefix = series_prefix(row);
  if (tags_.size() == limits::phases_per_attempt && !tags_.contains(prefix))
    return report(fmt::format("there are over {} phases and groups", tags_.size()));
  Tags& tags = tags_[prefix];
  const RowOrigins origins(row, ++rows_);
  may_replace_ = false;
  values_.clear();
  const auto& metrics = row.metrics;
  for (const Dict::Item& item : metrics) {
    const auto& key = item.first.as<std::string>();
    if (const auto value = scalar_of(item.second); value || item.second.is<None>()) {
      if (takes(tags, row, origins, {key, key, value, true}))
        events::append_scalar(values_, prefix, key, value.value_or(0));
      continue;
    }
    const Dict::Item* next = &item + 1;
    const auto histogram = next != metrics.end() ? histogram_key(item, *next) : std::nullopt;
    if (!histogram) continue;
    const std::vector<double> edges = numbers_in(item.second);
    const std::vector<double> counts = numbers_in(next->second);
    if (!counts.empty() && edges.size() == counts.size() + 1 &&
        takes(tags, row, origins, {*histogram, key})) {
      events::append_histogram(values_, prefix + *histogram, edges, counts);
    }
  }
  for (const auto& [label, text] : row.text) {
    const auto& key = label.as<std::string>();
    if (takes(tags, row, origins, {key, key}))
      events::append_text(values_, prefix + key, text.as<std::string>());
  }
  if (!values_.empty()) append_event(row.time, row.step, may_replace_);
}

void TensorBoard::append_event(double time, std::int64_t step, bool may_replace) {
  if (!std::exchange(has_version_, true)) events::append_version(unwritten_, time);
  // The Python loader replaces a point only if the step has gone down.
  if (may_replace && step < INT64_MAX) events::append_summary(unwritten_, time, step + 1, {});
  events::append_summary(unwritten_, time, step, values_);
}

std::size_t TensorBoard::write_again(const std::string& prefix, std::string_view key, Tag& tag) {
  const auto& points = tag.curve.points();
  // Only a point can erase, so where that step has none, it takes the one before.
  const std::int64_t from = std::exchange(tag.outdated_from, {}).value_or(0);
  auto point = std::ranges::upper_bound(points, from, {}, &Curve<Scalar>::Point::step);
  while (point != points.begin()) {
    --point;
    if (point->origin.has_value) break;
  }
  std::size_t written = 0;
  for (; point != points.end(); ++point) {
    if (!point->origin.has_value) continue;
    values_.clear();
    events::append_scalar(values_, prefix, key, point->payload.value);
    append_event(point->payload.time, point->step, written++ == 0);
  }
  return written;
}

void TensorBoard::bring_up_to_date() {
  // Guests may amend all the time, and the file must not grow by many points for each.
  constexpr std::chrono::milliseconds rest_per_point{10};
  std::size_t written = 0;
  for (auto& [prefix, tags] : tags_) {
    for (std::size_t i = 0; i < tags.tags.size(); ++i) {
      if (tags.tags[i].outdated_from)
        written += write_again(prefix, tags.keys.names()[i], tags.tags[i]);
    }
  }
  is_outdated_ = false;
  next_update_ =
      os::now() + std::min<core::Duration>(rest_per_point * written, std::chrono::minutes(1));
}

void TensorBoard::write(bool for_the_last_time) try {
  if (is_outdated_ && (for_the_last_time || os::now() >= next_update_)) bring_up_to_date();
  if (unwritten_.empty()) return;
  if (!file_) {
    os::make_directories(dir_);
    file_ = os::open_file(next_event_file(dir_), O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  }
  const std::size_t written = os::write_fully(file_.get(), unwritten_);
  if (written < unwritten_.size()) report(os::failure_text("write in", dir_));
  unwritten_.erase(0, written);
} catch (const Error& error) {
  report(error.what());
}

void TensorBoard::report(const std::string& failure) {
  if (!std::exchange(has_complained_, true)) complain_("TensorBoard may lack points: " + failure);
}

}  // namespace gatherd::record
