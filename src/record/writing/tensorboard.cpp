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
  if (history.attempts.empty()) return;
  attempt_ = history.attempts.rbegin()->first;
  attempt_is_inherited_ = true;
}

std::int64_t* TensorBoard::last_step(Tags& tags, std::string_view key) {
  if (tag_count_ == limits::keys && !tags.keys.contains(key)) {
    report(fmt::format("there are over {} tags", limits::keys));
    return nullptr;
  }
  const std::uint32_t number = tags.keys.intern(key);
  if (number == tags.last_steps.size()) {
    tags.last_steps.push_back(-1);
    ++tag_count_;
  }
  return &tags.last_steps[number];
}

void TensorBoard::add(const Row& row) {
  constexpr std::size_t most_unwritten = 64 * limits::mib;
  constexpr std::size_t most_prefixes = 16 * limits::phases;
  const std::int64_t attempt = row.attempt;
  if (attempt < attempt_ || unwritten_.size() > most_unwritten) return;
  if (std::exchange(attempt_, attempt) != attempt) {
    tags_.clear();
    tag_count_ = 0;
    attempt_is_inherited_ = false;
  }
  const std::string prefix = series_prefix(row);
  if (tags_.size() == most_prefixes && !tags_.contains(prefix))
    return report(fmt::format("there are over {} phases and groups", most_prefixes));
  Tags& tags = tags_[prefix];

  const auto step = row.step;
  const bool from_reduce = row.source == "reduce";
  const bool is_late = row.late;
  bool may_replace = false;
  values_.clear();
  const auto takes_point = [&](const std::string& key) {
    std::int64_t* last = last_step(tags, key);
    if (last == nullptr || step < *last || (step == *last && !from_reduce)) return false;
    const bool is_first = *last < 0;
    if (is_first && is_late && attempt_is_inherited_) return false;
    may_replace |= step == *last || (is_first && (attempt > 0 || attempt_is_inherited_));
    *last = step;
    return true;
  };
  const auto& metrics = row.metrics;
  for (const Dict::Item& item : metrics) {
    const auto& key = item.first.as<std::string>();
    if (const auto value = scalar_of(item.second)) {
      if (takes_point(key)) events::append_scalar(values_, prefix, key, *value);
      continue;
    }
    const Dict::Item* next = &item + 1;
    const auto histogram = next != metrics.end() ? histogram_key(item, *next) : std::nullopt;
    if (!histogram) continue;
    const std::vector<double> edges = numbers_in(item.second);
    const std::vector<double> counts = numbers_in(next->second);
    if (!counts.empty() && edges.size() == counts.size() + 1 && takes_point(*histogram)) {
      events::append_histogram(values_, prefix + *histogram, edges, counts);
    }
  }
  for (const auto& [key, text] : row.text) {
    if (takes_point(key.as<std::string>())) {
      events::append_text(values_, prefix + key.as<std::string>(), text.as<std::string>());
    }
  }
  if (values_.empty()) return;
  const double time = row.time;
  if (!std::exchange(has_version_, true)) events::append_version(unwritten_, time);
  // The Python loader replaces a point only if the step has gone down.
  if (may_replace && step < INT64_MAX) events::append_summary(unwritten_, time, step + 1, {});
  events::append_summary(unwritten_, time, step, values_);
}

void TensorBoard::write() try {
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
