#include "core/chief/diagnosis/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "core/chief/diagnosis/finding_text.h"
#include "core/chief/diagnosis/memory_findings.h"
#include "core/chief/diagnosis/recorder_trouble.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

Findings those_that_stop_the_job(Findings findings) {
  std::erase_if(findings, [](const Finding& finding) { return !finding.stops_the_job(); });
  return findings;
}

void append(Findings& findings, const Findings& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

/// The bits are NVML's.
std::string throttling_text(std::uint64_t reasons) {
  if ((reasons & 0x60U) != 0) return "for heat";
  return (reasons & 0x84U) != 0 ? "for power" : "by its hardware";
}

}  // namespace

Diagnosis::Diagnosis(Time now, Roster& roster, Effects& out, Duration stall_after,
                     const TimeLedger& time, const Findings& inherited)
    : roster_(roster),
      out_(out),
      stall_after_(stall_after),
      time_(time),
      alerts_(roster, out),
      stall_(now, roster, stall_after),
      inquiry_(roster, out, stall_after, those_that_stop_the_job(inherited)) {
  constexpr std::size_t most_inherited = 16;
  for (const Finding& finding : inherited) {
    if (finding.kind == Finding::Kind::slow) {
      slow_.push_back(finding);
    } else if (!finding.key.empty() && inherited_.size() < most_inherited) {
      inherited_.push_back(finding);
    }
  }
}

void Diagnosis::note_row(Time now, const Row& row, const std::vector<SectionTimes>& timers) {
  if (row.source == "log") {
    for (const Stragglers::Straggler& slow : alerts_.note_timers(now, timers)) {
      note_slow(
          {.kind = Finding::Kind::slow,
           .ranks = {slow.rank},
           .step = row.step,
           .text = fmt::format("{} is slow: it takes {:.1f} ms in {}, and its peers {:.1f} ms",
                               roster_.name(slow.rank), 1000 * slow.own, quote(slow.section),
                               1000 * slow.peers),
           .is_fault = false});
    }
  }
  alerts_.note_row(now, row);
  nonfinite_.note_row(row);
  diverged_.note_row(row);
  spikes_.note_row(row);
  for (Finding& finding : inherited_) {
    const Dict& bad = finding.kind == Finding::Kind::diverged ? row.differs : row.nonfinite;
    if (row.metrics.find(finding.key) != nullptr && bad.find(finding.key) == nullptr)
      finding.is_fault = false;
  }
}

void Diagnosis::note_slow(Finding finding) {
  constexpr std::size_t most_slow = 8;
  const bool is_known = std::ranges::any_of(slow_, [&](const Finding& known) {
    return std::ranges::includes(known.ranks, finding.ranks);
  });
  if (is_known) return;
  const Seat& seat = roster_[finding.ranks[0]];
  if (seat.vitals.samples && seat.vitals.samples->gpu_throttling != 0)
    finding.text +=
        "; its GPU is throttled " + throttling_text(seat.vitals.samples->gpu_throttling);
  if (const std::string place = time_.where_it_lags(finding.ranks[0]); !place.empty())
    finding.text += "; " + place;
  if (slow_.size() >= most_slow) slow_.erase(slow_.begin());
  slow_.push_back(std::move(finding));
}

void Diagnosis::take(Time now, Rank from, proto::Vitals vitals) {
  Seat& seat = roster_[from];
  // What a rank does once it is told to stop says nothing of what held the others up.
  if (vitals.samples && !has_failed_) seat.effort = vitals.samples->effort;
  seat.recorder_trouble = vitals.recorder_trouble;
  if (seat.recorder_trouble != proto::RecorderTrouble::none &&
      !std::exchange(has_told_of_recorder_, true))
    out_.say(Severity::warning, recorder_trouble_text(roster_));
  // Before its first call, a job may make a few collectives and then compile for minutes.
  if (seat.note_vitals(now, std::move(vitals)) && !seat.last_call.empty())
    stall_.note_advance(seat.idle_since);
}

Inquiry::Trouble Diagnosis::trouble(Time now, bool has_failed, std::vector<Wait>& rounds) {
  has_failed_ = has_failed;
  has_open_round_ = std::ranges::any_of(
      rounds, [](const Wait& wait) { return !wait.is_overtaken && !wait.has_timed_out; });
  if (has_failed) return Inquiry::Trouble::failure;
  if (stall_.is_stalled(now)) {
    inquiry_.note_standstill(Standstill::unusual);
  } else {
    inquiry_.note_standstill(stall_.stands_still(now) ? Standstill::noticeable : Standstill::brief);
  }
  // Errors that the job has got over.
  std::erase_if(rounds, [](const Wait& wait) { return wait.is_overtaken; });
  bool has_timed_out = false;
  Duration longest{};
  for (const Wait& wait : rounds) {
    has_timed_out = has_timed_out || wait.has_timed_out;
    if (!wait.has_timed_out) longest = std::max(longest, wait.age);
  }
  for (const Rank rank : roster_.all()) {
    const Seat& seat = roster_[rank];
    if (seat.state == SeatState::connected && seat.vitals.is_waiting && !seat.last_call.empty())
      longest = std::max(longest, now - std::max(seat.idle_since, seat.last_call_at));
  }
  longest_wait_ = longest;
  return has_timed_out || longest > stall_after_ || stall_.is_stalled(now)
             ? Inquiry::Trouble::hold_up
             : Inquiry::Trouble::nothing;
}

void Diagnosis::follow_hang(Time now) {
  const Findings& causes = inquiry_.causes();
  const auto hang = std::ranges::find_if(causes, &Finding::is_a_hang);
  if (hang == causes.end()) {
    hung_since_ = certain_since_ = std::nullopt;
    return;
  }
  if (!hung_since_) {
    // It may have been busy for most of the time that the others have waited.
    const Duration idle = roster_[hang->ranks[0]].effort.since_work;
    hung_since_ = now - std::min(std::max(longest_wait_, stall_.standstill(now)), idle + tick);
  }
  certain_since_ = hang->is_certain ? certain_since_.value_or(now) : std::optional<Time>();
}

Duration Diagnosis::certain_hang(Time now) const {
  const bool do_peers_wait = std::ranges::any_of(roster_.all(), [&](Rank rank) {
    const Seat& seat = roster_[rank];
    const bool is_in_rendezvous =
        seat.place && seat.place->activity == proto::Place::Activity::rendezvous;
    return seat.state == SeatState::connected && (seat.vitals.is_waiting || is_in_rendezvous);
  });
  return certain_since_ && (do_peers_wait || has_open_round_) ? now - *certain_since_ : Duration();
}

void Diagnosis::advance(Time now, bool has_failed, std::vector<Wait> rounds) {
  absent_.reset();
  const Inquiry::Trouble present = trouble(now, has_failed, rounds);
  inquiry_.advance(now, present, std::move(rounds));
  follow_hang(now);
  if (now < next_look_) return;
  next_look_ = now + (10 * tick);
  if (auto slow = pace_.review()) note_slow(std::move(*slow));
  if (!has_failed || memory_.empty()) memory_ = memory_findings(roster_);
}

void Diagnosis::conclude(Time now, bool has_failed, std::vector<Wait> rounds) {
  const Inquiry::Trouble present = trouble(now, has_failed, rounds);
  inquiry_.conclude(now, present, std::move(rounds));
  follow_hang(now);
  if (!has_failed || memory_.empty()) memory_ = memory_findings(roster_);
  if (Ranks ranks = roster_.ranks_that_are(SeatState::never_seen);
      !ranks.empty() && !has_failed && !roster_.any(SeatState::connected)) {
    absent_ = {.kind = Finding::Kind::frozen, .text = ranks_text(ranks) + " never connected"};
    absent_->ranks = std::move(ranks);
  }
}

Findings Diagnosis::findings() const {
  Findings values = inherited_;
  for (const Findings* more :
       {&diverged_.findings(), &spikes_.findings(), &nonfinite_.findings()}) {
    for (const Finding& finding : *more) {
      const bool goes_on = std::ranges::any_of(
          inherited_, [&](const Finding& old) { return old.is_fault && old.kind == finding.kind; });
      if (!goes_on) values.push_back(finding);
    }
  }
  std::ranges::stable_sort(values, {}, [](const Finding& finding) {
    return std::pair(!finding.is_fault, finding.step);
  });
  Findings all = inquiry_.causes();
  if (absent_) all.push_back(*absent_);
  // A job that checks its loss fails because of the NaN.
  const bool began_with_a_value = !all.empty() && !values.empty() && values[0].is_fault &&
                                  all[0].kind <= Finding::Kind::raised &&
                                  std::ranges::includes(all[0].ranks, values[0].ranks) &&
                                  all[0].step.value_or(0) - 1 <= values[0].step;
  append(all, values);
  if (began_with_a_value) {
    const auto value = all.end() - std::ssize(values);
    std::rotate(all.begin(), value, value + 1);
  }
  append(all, memory_);
  append(all, slow_);
  // A stop is no reason for what was wrong before it.
  std::ranges::stable_partition(all, &Finding::is_fault);
  for (Finding& finding : all) complete(finding, roster_);
  return all;
}

std::string Diagnosis::stall_text(Time now) const {
  return fmt::format("no rank has advanced for {}:{}", duration_text(stall_.standstill(now)),
                     roster_.whereabouts(roster_.ranks_that_are(SeatState::connected), now));
}

void Diagnosis::add_to(JobStatus& status, Time now) const {
  status.stragglers = alerts_.stragglers();
  status.standstill_seconds = Seconds(stall_.standstill(now)).count();
  const Findings& causes = inquiry_.causes();
  const bool is_busy = !causes.empty() && causes[0].kind == Finding::Kind::busy;
  // Whether a long wait is a fault is for the inquiry to say.
  for (JobStatus::Remark& remark : status.remarks) {
    if (remark.is_of_a_wait && (is_busy || (causes.empty() && !stall_.is_stalled(now))))
      remark.is_fault = false;
  }
  if (stall_.is_stalled(now) && status.waits.empty())
    status.remarks.push_back({true, stall_text(now)});
}

}  // namespace gatherd::core
