#include "record/writing/live_curves.h"

#include <fmt/format.h>

#include "base/text.h"
#include "core/wording.h"
#include "os/process.h"
#include "proto/wire_limits.h"
#include "record/launches.h"

namespace gatherd::record {
namespace {

using namespace std::chrono_literals;

std::string keys_of(const GoingBack& news) {
  return quote(news.first_key) +
         (news.keys > 1 ? " and " + core::counted(news.keys - 1, "more key") : "");
}

}  // namespace

LiveCurves::LiveCurves(const std::string& dir, const RunFile& run, Options options)
    : options_(std::move(options)),
      earlier_rows_(dir),
      earlier_bytes_(os::size_of(os::open_if_present(rows_path(dir)))) {
  earlier_rows_->keep_quiet();
  if (options_.tensorboard) tensorboard_.emplace(dir, options_.complain);
  for (const auto& [number, attempt] : run.history.attempts)
    timeline_.note_launch(number, launch_of(run, number));
}

void LiveCurves::add(const core::RecordUpdate& update, const RunFile& run) {
  for (const core::AttemptHeader& header : update.attempts) {
    timeline_.note_launch(header.number, launch_of(run, header.number));
    has_attempt_ended_ = has_attempt_ended_ || header.outcome != core::AttemptOutcome::running;
  }
  for (const core::SharedRow& row : update.rows) {
    if (!is_catching_up()) {
      follow(row);
      continue;
    }
    waiting_.push_back(row);
    waiting_bytes_ += core::bytes_of(*row);
    if (waiting_bytes_ > 64 * limits::mib) catch_up(24h);
  }
}

void LiveCurves::catch_up(core::Duration most) {
  if (!earlier_rows_) return;
  LineReader& lines = *earlier_rows_;
  try {
    for (const core::Time end = os::now() + most; const auto line = lines.next();) {
      if (lines.offset_of(*line) >= earlier_bytes_) break;
      if (auto row = lines.row_of(*line)) follow(std::make_shared<const Row>(std::move(*row)));
      if (os::now() >= end) return;
    }
  } catch (const Error& error) {
    options_.complain(fmt::format("TensorBoard may misplace points: {}", error.what()));
  }
  timeline_.stop_waiting();
  settle();
  if (tensorboard_) tensorboard_->begin_writing();
  earlier_rows_.reset();
  next_settling_ = {};
  for (core::SharedRow& row : std::exchange(waiting_, {})) follow(std::move(row));
}

void LiveCurves::follow(core::SharedRow row) {
  constexpr std::size_t most_legs = 1'000'000;
  constexpr std::size_t most_unsettled_values = 100'000;
  if (timeline_.leg_count() > most_legs) {
    if (!std::exchange(has_given_up_, true) && tensorboard_)
      options_.complain(fmt::format(
          "TensorBoard gets no more points: keys have stepped back {} times", most_legs));
    return;
  }
  std::vector<RowValue> values = timeline_.add(*row, ++rows_);
  if (!tensorboard_) return;
  if (unsettled_.empty() && !timeline_.is_unsettled()) return tensorboard_->add(*row, values);
  unsettled_values_ += 10 + values.size();
  unsettled_.emplace_back(std::move(row), std::move(values));
  if (unsettled_values_ > most_unsettled_values) settle();
}

void LiveCurves::settle() {
  constexpr int rest_for_work = 20;
  const core::Time start = os::now();
  timeline_.settle();
  minorities_.clear();
  for (const GoingBack& news : timeline_.goings_back()) tell_of(news);
  next_settling_ = os::now() + (rest_for_work * (os::now() - start));
  if (!tensorboard_) return;
  tensorboard_->reconsider();
  for (const auto& [row, values] : std::exchange(unsettled_, {})) tensorboard_->add(*row, values);
  unsettled_values_ = 0;
}

void LiveCurves::tell_of(const GoingBack& news) {
  if (news.kind == GoingBack::minority) {
    if (is_catching_up()) warned_attempts_.insert(news.pass.first);
    if (!warned_attempts_.contains(news.pass.first)) minorities_.push_back(news);
    return;
  }
  if (!told_.emplace(news.series, news.pass, news.kind).second || is_catching_up() ||
      os::now() < next_line_)
    return;
  next_line_ = os::now() + 1s;
  options_.inform(fmt::format(
      "step {} of phase {} {}", news.steps.first, quote(timeline_.series(news.series).phase),
      news.kind == GoingBack::lap ? fmt::format("begins lap {} of {}", news.in_lap, keys_of(news))
                                  : fmt::format("rewinds {}, replacing values up to step {}",
                                                keys_of(news), news.steps.last)));
}

// The other ranks may only be slower, so it waits until they have gone on, and a moment more.
void LiveCurves::warn_of_minorities(bool has_ended) {
  const auto minority = std::ranges::find_if(minorities_, [&](const GoingBack& news) {
    return has_ended || timeline_.series(news.series).went_on_at > news.pass.second;
  });
  if (minority == minorities_.end()) return warning_due_.reset();
  if (!warning_due_) warning_due_ = os::now() + 2s;
  if (!has_ended && (os::now() < *warning_due_ || timeline_.is_unsettled())) return;
  options_.warn(fmt::format(
      "half of the ranks that log {}, or fewer, went back to step {} of phase {}; the job's values "
      "stay current, and `gatherd export --all` shows theirs",
      keys_of(*minority), minority->steps.first, quote(timeline_.series(minority->series).phase)));
  const core::AttemptNumber attempt = minority->pass.first;
  warned_attempts_.insert(attempt);
  std::erase_if(minorities_, [&](const GoingBack& news) { return news.pass.first == attempt; });
}

void LiveCurves::write(bool for_the_last_time) {
  const core::Duration usual = has_attempt_ended_ ? core::Duration(1s) : core::Duration(2ms);
  catch_up(for_the_last_time ? core::Duration(24h) : usual);
  const bool has_ended = std::exchange(has_attempt_ended_, false) || for_the_last_time;
  if (is_catching_up()) return;
  if (has_ended) timeline_.stop_waiting();
  const bool has_news = timeline_.is_unsettled() || !unsettled_.empty();
  if (has_ended || (has_news && os::now() >= next_settling_)) settle();
  warn_of_minorities(has_ended);
  if (tensorboard_) tensorboard_->write(has_ended);
}

}  // namespace gatherd::record
