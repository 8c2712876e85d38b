#include "core/chief/membership/roster.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"
#include "core/rarest_first.h"
#include "core/senders.h"
#include "core/wording.h"

namespace gatherd::core {

Ending Ending::of(const proto::Goodbye& goodbye, Time when) {
  if (!goodbye.signal.empty()) return {Kind::signalled, when, goodbye.signal, goodbye.facts};
  if (goodbye.error.empty()) return {Kind::closed, when};
  return {Kind::raised, when, clip(goodbye.error, 2000), goodbye.facts};
}

bool Seat::note_vitals(Time now, proto::Vitals told) {
  const bool has_moved = told.progress != vitals.progress;
  if (has_moved) idle_since = now - told.idle;
  if (has_moved && vitals.progress > 0) moved_at = idle_since;
  if (told.groups) {
    groups_at = now;
  } else if (idle_since <= groups_at) {
    told.groups = std::move(vitals.groups);
  }
  vitals = std::move(told);
  if (vitals.memory.limit > 0) memory = vitals.memory;
  if (first_resident == 0 && !last_call.empty()) {
    first_resident = memory.resident;
    first_resident_at = now;
  }
  return has_moved;
}

std::optional<std::int64_t> Seat::last_step() const {
  std::optional<std::int64_t> furthest;
  for (const auto& [phase, step] : last_steps) furthest = std::max(furthest.value_or(step), step);
  return furthest;
}

Roster::Roster(std::int32_t world_size)
    : seats_(static_cast<std::size_t>(world_size)), outlets_(seats_.size()), all_(seats_.size()) {
  std::iota(all_.begin(), all_.end(), 0);
  counts_[static_cast<std::size_t>(SeatState::never_seen)] = world_size;
}

void Roster::restore(const std::vector<SeatRecord>& records, Time now, double wall_time) {
  last_heard = now;
  for (std::size_t i = 0; i < records.size(); ++i) {
    const double age = records[i].last_call_time > 0 ? wall_time - records[i].last_call_time : 0;
    set_state(static_cast<Rank>(i), records[i].state);
    seats_[i] = {records[i], now, now - to_duration(Seconds(std::max(age, 0.0)))};
  }
}

void Roster::set_state(Rank rank, SeatState state) {
  --counts_[static_cast<std::size_t>(std::exchange((*this)[rank].state, state))];
  ++counts_[static_cast<std::size_t>(state)];
  if (state == SeatState::connected) lowest_connected_ = std::min(lowest_connected_, rank);
}

std::optional<Rank> Roster::first_connected() const {
  if (!any(SeatState::connected)) return std::nullopt;
  while ((*this)[lowest_connected_].state != SeatState::connected) ++lowest_connected_;
  return lowest_connected_;
}

const Ranks& Roster::neighbours_of(Rank rank) const {
  if (by_host_.empty()) {
    for (const Rank each : all_) by_host_[(*this)[each].process.host].push_back(each);
  }
  return by_host_.at((*this)[rank].process.host);
}

Ranks Roster::ranks_that_are(SeatState state) const {
  Ranks ranks;
  if (!any(state)) return ranks;
  for (const Rank rank : all_) {
    if ((*this)[rank].state == state) ranks.push_back(rank);
  }
  return ranks;
}

bool Roster::has_only_excusable_failures() const {
  return std::ranges::all_of(
      seats_, [](const Seat& seat) { return seat.failure.empty() || seat.is_excusable; });
}

std::string Roster::name(Rank rank) const {
  if (is_guest(rank)) return "a guest";
  const proto::Process& process = (*this)[rank].process;
  if (process.pid == 0) return fmt::format("rank {}", rank);
  return fmt::format("rank {} ({}, pid {})", rank, printable(process.host), process.pid);
}

std::string Roster::name(const Ranks& ranks) const {
  return ranks.size() == 1 ? name(ranks[0]) : ranks_text(ranks);
}

std::string Roster::condition(Rank rank, Time now) const {
  const Seat& seat = (*this)[rank];
  if (!seat.failure.empty()) return printable(seat.failure);
  if (seat.state == SeatState::closed) return "has closed";
  return seat.is_silent(now) ? "has been silent for " + duration_text(now - seat.last_heard)
                             : "is alive";
}

std::string Roster::whereabouts(Rank rank, Time now) const {
  const Seat& seat = (*this)[rank];
  if (seat.state == SeatState::never_seen) return name(rank) + " never connected";
  std::string text = name(rank) + " " + condition(rank, now);
  if (seat.state == SeatState::lost) {
    // Batches are fresher than the heartbeats that tell of the last call.
    for (const auto& [phase, step] : seat.last_steps) {
      text += fmt::format("; it had logged step {} of {}", step, quote(phase));
    }
    if (seat.last_call.empty()) return text;
  }
  if (seat.last_call.empty()) return text + "; it has made no call that the chief knows of";
  return fmt::format("{}; its last call was {}, {} ago", text, printable(seat.last_call),
                     duration_text(now - seat.last_call_at));
}

std::string Roster::whereabouts(const Ranks& ranks, Time now) const {
  constexpr std::size_t most_lines = 8;
  Ranks never_seen;
  std::map<std::string, Ranks> by_likeness;
  for (const Rank rank : ranks) {
    const Seat& seat = (*this)[rank];
    if (seat.state == SeatState::never_seen) {
      never_seen.push_back(rank);
    } else {
      by_likeness[ranks.size() <= most_lines / 2
                      ? std::to_string(rank)
                      : fmt::format("{} {} {} {}", static_cast<int>(seat.state),
                                    seat.is_silent(now), seat.failure, seat.last_call)]
          .push_back(rank);
    }
  }
  const std::vector<Ranks> groups = rarest_first(std::move(by_likeness));

  std::string text;
  Ranks unlisted;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const Ranks others(groups[i].begin() + 1, groups[i].end());
    if (i < most_lines) {
      text += "\n  " + whereabouts(groups[i][0], now);
      if (!others.empty()) text += "; likewise " + ranks_text(others);
    } else {
      unlisted.insert(unlisted.end(), groups[i].begin(), groups[i].end());
    }
  }
  std::ranges::sort(unlisted);
  if (!unlisted.empty()) text += "\n  and " + ranks_text(unlisted);
  if (!never_seen.empty()) text += "\n  " + ranks_text(never_seen) + " never connected";
  return text;
}

}  // namespace gatherd::core
