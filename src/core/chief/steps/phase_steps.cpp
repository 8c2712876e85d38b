#include "core/chief/steps/phase_steps.h"

#include <fmt/format.h>

#include "base/text.h"
#include "core/chief/shared/fill_row.h"

namespace gatherd::core {

PhaseSteps::PhaseSteps(Time now, const AttemptView& attempt, std::string name,
                       std::int64_t written_step)
    : attempt_(attempt),
      name_(std::move(name)),
      began_(now),
      written_step_(written_step),
      progress_(attempt.roster.all().size()),
      now_(now) {}

const PhaseSteps::Progress& PhaseSteps::progress(Rank rank) const {
  return progress_[static_cast<std::size_t>(rank)];
}

void PhaseSteps::add(Time now, Rank rank, const std::shared_ptr<const HeldBatch>& batch,
                     const proto::LoggedCall& call, bool recorded) {
  Progress& own = progress_[static_cast<std::size_t>(rank)];
  const bool late = call.step <= std::max(own.finished, written_step_);
  if (!recorded && !(late && call.values.empty())) {
    if (late) warn_late(rank, call.step);
    const auto [pending, is_new] = open_.try_emplace(call.step);
    if (is_new) pending->second.opened = now;
    pending->second.calls.add(rank, late, batch, call, attempt_.memory);
  }
  own.logged = std::max(own.logged, call.step);
  finish_through(now, rank, call.commit ? call.step : call.step - 1);
}

void PhaseSteps::finish_last_step(Time now, Rank rank) {
  finish_through(now, rank, progress(rank).logged);
}

void PhaseSteps::finish_through(Time now, Rank rank, std::int64_t step) {
  std::int64_t& finished = progress_[static_cast<std::size_t>(rank)].finished;
  for (auto it = open_.upper_bound(finished); it != open_.end() && it->first <= step; ++it) {
    if (it->second.due) continue;
    const Time due = now + attempt_.settings.patience;
    it->second.due = due;
    due_.emplace(due, it->first);
  }
  finished = std::max(finished, step);
}

bool PhaseSteps::waits_for(Time now, Rank rank, std::int64_t step) const {
  if (progress(rank).finished >= step) return false;
  switch (attempt_.roster[rank].state) {
    case SeatState::never_seen:
      return !attempt_.roster.sealed;
    case SeatState::connected:
      return progress(rank).logged >= 0 || now < began_ + attempt_.settings.patience;
    default:
      return false;
  }
}

bool PhaseSteps::is_missing(Rank rank, std::int64_t step) const {
  if (progress(rank).finished >= step) return false;
  const Seat& seat = attempt_.roster[rank];
  if (seat.state == SeatState::connected) return progress(rank).logged >= 0;
  if (seat.state != SeatState::closed) return true;
  // It closed under an earlier chief, which took what it had logged for this step to the grave.
  const auto last = seat.last_steps.find(name_);
  return last != seat.last_steps.end() && last->second >= step;
}

void PhaseSteps::write_ready(Time now) {
  now_ = now;
  while (!open_.empty()) {
    const std::int64_t step = open_.begin()->first;
    if (step > written_step_ && (due_.empty() || now < due_.begin()->first)) {
      for (std::int32_t tried = 0; tried < attempt_.roster.size(); ++tried) {
        if (waits_for(now, straggler_, step)) return;
        straggler_ = (straggler_ + 1) % attempt_.roster.size();
      }
    }
    write_oldest();
  }
}

void PhaseSteps::write_oldest() {
  auto node = open_.extract(open_.begin());
  const std::int64_t step = node.key();
  if (const auto due = node.mapped().due) due_.erase({*due, step});
  written_step_ = std::max(written_step_, step);
  changed_ = true;
  const Ranks& all = attempt_.roster.all();
  for (auto& part : std::move(node.mapped().calls).combine(all, attempt_.settings.per_rank)) {
    Row row{.time = part.time,
            .attempt = attempt_.number,
            .source = "log",
            .phase = name_,
            .step = step,
            .late = part.late};
    if (!part.late) {
      std::ranges::copy_if(all, std::back_inserter(row.missing),
                           [&](Rank rank) { return is_missing(rank, step); });
      warn_of(step, row.missing, part.combined);
    }
    fill_row(row, part.combined);
    attempt_.listener.publish(now_, std::make_shared<const Row>(std::move(row)),
                              part.combined.timers);
  }
}

std::optional<Time> PhaseSteps::oldest_opened() const {
  if (open_.empty()) return std::nullopt;
  return open_.begin()->second.opened;
}

void PhaseSteps::warn_late(Rank rank, std::int64_t step) {
  if (std::exchange(progress_[static_cast<std::size_t>(rank)].warned_late, true)) return;
  const std::string text = fmt::format(
      "logged step {} of phase {} after {}; such values go into rows of their own, marked \"late\"",
      step, quote(name_), step <= progress(rank).finished ? "finishing it" : "its row was written");
  warning_lines_.say(now_, Severity::warning, fmt::format("rank {} {}", rank, text), attempt_.out);
  attempt_.send(rank, proto::Notice{text});
}

void PhaseSteps::warn_of(std::int64_t step, const Ranks& missing, const Combined& combined) {
  constexpr std::size_t most_keys_warned_of = 100;
  const auto warn = [&](const std::string& text) {
    warning_lines_.say(now_, Severity::warning,
                       fmt::format("step {} of phase {} {}", step, quote(name_), text),
                       attempt_.out);
  };
  if (missing != last_missing_) {
    last_missing_ = missing;
    if (!missing.empty()) {
      warn("is written without " + ranks_text(missing) + ":" +
           attempt_.roster.whereabouts(missing, now_));
    }
  }
  for (const auto& [key, failure] : combined.errors) {
    if (keys_warned_of_.size() < most_keys_warned_of && keys_warned_of_.insert(key).second) {
      const std::string text =
          fmt::format("has no value for {}: {}", quote(key), printable(failure.message));
      warn(text);
      if (!failure.ranks.empty()) {
        attempt_.send(failure.ranks.front(), proto::Notice{fmt::format("step {} {}", step, text)});
      }
    }
  }
}

}  // namespace gatherd::core
