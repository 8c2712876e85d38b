#include "core/chief/rounds/open_round.h"

#include <fmt/format.h>

#include "base/text.h"
#include "core/wording.h"
#include "proto/value_codec.h"

namespace gatherd::core {
namespace {

using proto::FailureKind;

constexpr std::chrono::seconds warning_interval{60};

std::string call_text(const proto::Contribution& contribution) {
  std::string text = "called " + to_string(contribution.call);
  if (!contribution.site.empty()) text += " at " + printable(contribution.site);
  if (!contribution.problem.empty()) text += ", which failed: " + printable(contribution.problem);
  return text;
}

/// Of many, the rarest.
std::string lines_on(const Factions& callers) {
  constexpr std::size_t most_lines = 8;
  std::vector<const std::pair<std::string, Ranks>*> shown;
  for (const auto& faction : callers.all()) shown.push_back(&faction);
  const std::size_t left_out = shown.size() - std::min(shown.size(), most_lines);
  if (left_out > 0)
    std::ranges::stable_sort(shown, {}, [](const auto* one) { return one->second.size(); });
  shown.resize(shown.size() - left_out);
  std::string text;
  for (const auto* faction : shown)
    text += "\n  " + ranks_text(faction->second) + " " + faction->first;
  return left_out > 0 ? text + "\n  and " + counted(left_out, "other call") : text;
}

}  // namespace

OpenRound::OpenRound(Time now, const RoundsView& attempt, proto::RoundId id,
                     const proto::GroupSpec& group, const Ranks& members)
    : attempt_(attempt),
      id_(id),
      group_(group),
      members_(members),
      arrival_of_(members.size(), absent),
      opened_(now),
      next_warning_(now + warning_interval) {
  arrivals_.reserve(std::min<std::size_t>(members.size(), 1024));
}

Tally& OpenRound::tally() {
  if (!tally_) tally_ = std::make_shared<Tally>();
  return *tally_;
}

void OpenRound::arrive(Time now, std::size_t member, proto::Contribution&& contribution) {
  if (has_arrived(member)) {
    Arrival& arrival = arrivals_[arrival_of_[member]];
    if (arrival.download) arrival.download->resume();
    return request_chunks(now, arrival);
  }
  Arrival arrival{std::move(contribution), member};
  // While the payloads take little memory they wait, since another thread may then fold them.
  if (proto::Contribution& own = arrival.contribution;
      total_bytes_ > 16 * limits::mib && attempt_.may_fold && can_fold_early(own) &&
      can_fold_more() && add_contribution(tally(), members_[member], own, attempt_.key_rules)) {
    arrival.is_folded = true;
    own.payload = {};
    own.size = 0;
  }
  add(now, {&member, 1}, std::move(arrival));
  look_after_arrivals(now, arrived_ == 1);
}

void OpenRound::arrive(Time now, std::span<const std::size_t> members, const FoldedRound& folded) {
  tally().merge(folded.tally, [&](Rank sender) { return members_[members[sender]]; });
  add(now, members, {folded.head, members[0], true});
  look_after_arrivals(now, arrived_ == members.size());
}

void OpenRound::add(Time now, std::span<const std::size_t> members, Arrival arrival) {
  proto::Contribution& contribution = arrival.contribution;
  if (arrived_ == 0) call_ = contribution.call;
  if (now + contribution.timeout < deadline_) {
    timeout_ = contribution.timeout;
    deadline_ = now + timeout_;
  }
  if (__builtin_add_overflow(total_bytes_, contribution.size, &total_bytes_)) {
    total_bytes_ = UINT64_MAX;
  }
  contribution.group = {};
  for (const std::size_t member : members)
    arrival_of_[member] = static_cast<std::uint32_t>(arrivals_.size());
  arrived_ += members.size();
  if (arrival.complete()) complete_ += members.size();
  arrivals_.push_back(std::move(arrival));
}

void OpenRound::look_after_arrivals(Time now, bool are_the_first) {
  attempt_.listener.note_advance(now);
  if (arrived_ == members_.size()) check_calls();
  if (are_the_first || arrived_ == members_.size()) advance(now);
}

void OpenRound::check_calls() {
  const auto fits = [&](const Arrival& arrival) {
    return arrival.contribution.call == call_ && arrival.contribution.problem.empty();
  };
  if (!std::ranges::all_of(arrivals_, fits)) {
    Factions calls;
    Factions callers;
    Ranks failed_locally;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const proto::Contribution& contribution = arrival_of(i).contribution;
      calls.add(members_[i], to_string(contribution.call));
      callers.add(members_[i], call_text(contribution));
      if (!contribution.problem.empty()) failed_locally.push_back(members_[i]);
    }
    std::string message = failed_locally.empty() ? "the ranks made different calls:"
                                                 : fmt::format("{} failed on {}:", title(),
                                                               ranks_text(failed_locally));
    message += lines_on(callers);
    if (failed_locally.empty()) {
      message += "\nEvery member must make the same calls in order.";
      failed_wait_ = {.call = "a round of gatherd's",
                      .waiting = members_,
                      .awaited = calls.at_fault(),
                      .mismatch = callers.text()};
    }
    fail(FailureKind::mismatch, failed_locally.empty() ? calls.at_fault() : failed_locally,
         message);
  } else if (const auto limit = attempt_.settings.max_round_bytes; total_bytes_ > limit) {
    const auto largest = std::ranges::max_element(arrivals_, {}, [](const Arrival& arrival) {
      return std::pair(arrival.contribution.size, SIZE_MAX - arrival.first_member);
    });
    const Rank rank = members_[largest->first_member];
    fail(FailureKind::too_large, {rank},
         fmt::format("{} carries {} ({} bytes), of which rank {} has the most, {}; "
                     "max_round_bytes is {} ({} bytes).\n"
                     "Send less in one call, or raise the setting (GATHERD_MAX_ROUND_BYTES).",
                     title(), size_text(total_bytes_), total_bytes_, rank,
                     size_text(largest->contribution.size), size_text(limit), limit));
  } else if (call_.kind != proto::CallKind::local_group) {
    stage_ = Stage::awaiting_memory;
  }
}

void OpenRound::advance(Time now) {
  if (stage_ <= Stage::fetching) check_members(now);
  if (stage_ == Stage::arriving && arrived_ == members_.size()) answer_local_group();
  if (stage_ == Stage::awaiting_memory) start_fetching(now);
  if (stage_ == Stage::fetching) {
    for (Arrival& arrival : arrivals_) request_chunks(now, arrival);
    if (complete_ == members_.size()) hand_out();
  } else if (stage_ == Stage::recording) {
    // A disk that hangs must not fail a round whose result is known.
    if (attempt_.confirmed >= row_ticket_ || now >= deadline_) stage_ = Stage::decided;
  }
  if (stage_ < Stage::recording && now > opened_) check_deadline(now);
}

void OpenRound::answer_local_group() {
  const Roster& roster = attempt_.roster;
  if (roster.any(SeatState::never_seen)) return;
  const Ranks& neighbours = roster.neighbours_of(members_.front());
  outcome_.payload = proto::Rope(proto::encode_value(List(neighbours.begin(), neighbours.end())));
  stage_ = Stage::decided;
}

void OpenRound::start_fetching(Time now) {
  Budget& memory = attempt_.memory;
  if (complete_ < members_.size() && !memory.has_room_for(total_bytes_)) return;
  lease_ = memory.take(total_bytes_);
  stage_ = Stage::fetching;
  const std::size_t chunks_in_flight = std::clamp<std::size_t>(64 / members_.size(), 1, 4);
  try {
    for (Arrival& arrival : arrivals_) {
      if (arrival.complete()) continue;
      arrival.download =
          std::make_unique<Download>(now, id_, arrival.contribution.size, chunks_in_flight);
    }
  } catch (const std::bad_alloc&) {
    fail(FailureKind::too_large, {},
         fmt::format("{} carries {}, which the chief cannot allocate", title(),
                     size_text(total_bytes_)));
  }
}

void OpenRound::request_chunks(Time now, Arrival& arrival) {
  if (!arrival.download) return;
  while (const auto fetch = arrival.download->next_request(now))
    attempt_.send(members_[arrival.first_member], *fetch);
}

void OpenRound::receive(Time now, std::size_t member, const proto::Chunk& chunk) {
  if (stage_ != Stage::fetching) return;
  Arrival& arrival = arrivals_[arrival_of_[member]];
  if (!arrival.download) return;
  arrival.download->receive(now, chunk);
  request_chunks(now, arrival);
  if (!arrival.download->done()) return;
  arrival.contribution.payload = std::move(*arrival.download).take();
  arrival.download.reset();
  if (++complete_ == members_.size()) hand_out();
}

void OpenRound::hand_out() {
  stage_ = Stage::combining;
  GatheredRound& round = attempt_.out.gathers.emplace_back(
      GatheredRound{.id = id_, .group = group_, .call = call_, .ranks = members_});
  round.world_size = static_cast<std::size_t>(attempt_.roster.size());
  if (call_.step) round.globs = {attempt_.settings.per_rank, attempt_.settings.headline};
  round.sites.reserve(arrivals_.size());
  round.payloads.reserve(arrivals_.size());
  round.keys.reserve(arrivals_.size());
  round.tally = std::move(tally_);
  for (std::size_t member = 0; member < members_.size(); ++member) {
    Arrival& arrival = arrivals_[arrival_of_[member]];
    round.time = std::max(round.time, arrival.contribution.time);
    if (arrival.is_folded) continue;
    if (round.tally) round.unfolded.push_back(members_[member]);
    round.keys.push_back(std::move(arrival.contribution.keys));
    round.sites.push_back(std::move(arrival.contribution.site));
    round.payloads.push_back(std::move(arrival.contribution.payload));
  }
}

void OpenRound::receive_outcome(Time now, Outcome&& outcome) {
  if (stage_ != Stage::combining) return;
  outcome_ = std::move(outcome);
  stage_ = outcome_.row ? Stage::recording : Stage::decided;
  if (outcome_.row) row_ticket_ = attempt_.listener.publish(now, std::move(outcome_.row), id_);
}

void OpenRound::check_members(Time now) {
  const Roster& roster = attempt_.roster;
  if (!roster.may_lack_members()) return;
  Ranks gone;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    const Seat& seat = roster[members_[i]];
    // A rank that comes back after it was lost must not restart what has ended for the others.
    const bool too_late = seat.state == SeatState::connected && stage_ == Stage::arriving;
    if (!seat.out_of_collectives() || (has_arrived(i) && arrival_of(i).complete() && !too_late))
      continue;
    gone.push_back(members_[i]);
  }
  if (gone.empty()) return;
  for (const Rank rank : gone) attempt_.listener.note_needed(rank);
  if (attempt_.listener.awaits_a_verdict() && now < deadline_) return;
  failed_wait_ = wait(now);
  failed_wait_->awaited = gone;
  fail_for_want_of(FailureKind::rank_lost, gone,
                   fmt::format("{} cannot finish without {}:{}", title(), ranks_text(gone),
                               roster.whereabouts(gone, now)));
}

void OpenRound::check_deadline(Time now) {
  if (now >= deadline_) {
    if (awaits_members()) {
      failed_wait_ = wait(now);
      failed_wait_->is_long = failed_wait_->has_timed_out = true;
    }
    fail_for_want_of(FailureKind::timeout, awaited(),
                     fmt::format("{} timed out after {}: {}{}", title(), duration_text(timeout_),
                                 what_it_waits_for(now), attempt_.advice_on_stacks));
  } else if (now >= next_warning_) {
    next_warning_ = now + warning_interval;
    attempt_.out.say(Severity::warning,
                     fmt::format("{} has waited {}: {}", title(), duration_text(now - opened_),
                                 what_it_waits_for(now)));
  }
}

void OpenRound::fail(FailureKind kind, Ranks ranks, std::string message) {
  outcome_ = {.failure = {{kind, std::move(ranks), std::move(message)}}};
  stage_ = Stage::decided;
}

void OpenRound::fail_for_want_of(FailureKind kind, Ranks ranks, std::string message) {
  const Finding* cause = attempt_.listener.root_cause();
  if (cause != nullptr && !ranks.empty() && cause->ranks != ranks) {
    message += "\nThe cause: " + cause->text;
    // Only a loss, since a timeout in one group may have nothing to do with trouble in another.
    if (cause->is_certain && kind == FailureKind::rank_lost) ranks = cause->ranks;
  }
  fail(kind, std::move(ranks), std::move(message));
}

Wait OpenRound::wait(Time now) const {
  Wait wait{title(), {}, awaited(), now - opened_, now - opened_ >= std::chrono::seconds(1)};
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (has_arrived(i)) wait.waiting.push_back(members_[i]);
  }
  return wait;
}

Ranks OpenRound::awaited() const {
  if (call_.kind == proto::CallKind::local_group) {
    return attempt_.roster.ranks_that_are(SeatState::never_seen);
  }
  Ranks ranks;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (!has_arrived(i) || arrival_of(i).download) ranks.push_back(members_[i]);
  }
  return ranks;
}

void OpenRound::add_to(JobStatus& status, Time now) const {
  JobStatus::Wait wait{title(), {}, awaited(), Seconds(now - opened_).count()};
  std::string site;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (!has_arrived(i)) continue;
    wait.waiting.push_back(members_[i]);
    if (site.empty()) site = printable(arrival_of(i).contribution.site);
  }
  status.remarks.push_back(
      {now - opened_ > attempt_.settings.stall_after,
       fmt::format("{} {} waited {}{} in {}{}: {}", ranks_text(wait.waiting),
                   wait.waiting.size() == 1 ? "has" : "have", duration_text(now - opened_),
                   wait.awaited.empty() ? "" : " for " + ranks_text(wait.awaited), wait.call,
                   site.empty() ? "" : " at " + site, what_it_waits_for(now)),
       true});
  status.waits.push_back(std::move(wait));
}

std::string OpenRound::title() const {
  std::string call = to_string(call_);
  if (id_.group == proto::whole_job || call_.kind == proto::CallKind::local_group) return call;
  return fmt::format("{} in group {} of {}", call, quote(group_.name), ranks_text(members_));
}

std::string OpenRound::what_it_waits_for(Time now) const {
  const std::string where = attempt_.roster.whereabouts(awaited(), now);
  if (call_.kind == proto::CallKind::local_group) return "not all ranks have connected." + where;
  switch (stage_) {
    case Stage::arriving:
      return fmt::format("{} of {} ranks arrived.{}", arrived_, members_.size(), where);
    case Stage::awaiting_memory:
      return fmt::format("it needs {}, and other rounds hold {} of max_round_bytes.",
                         size_text(total_bytes_), size_text(attempt_.memory.used()));
    case Stage::fetching:
      return "payloads are still on their way." + where;
    case Stage::recording:
      return "all ranks arrived, and the disk has yet to take the row.";
    default:
      return "all ranks arrived, but the chief's program has not broadcast a reply.";
  }
}

}  // namespace gatherd::core
