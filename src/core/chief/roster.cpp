#include "core/chief/roster.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/wording.h"
#include "proto/text.h"

namespace gatherd::core {

Roster::Roster(std::int32_t world_size)
    : seats_(static_cast<std::size_t>(world_size)), all_(seats_.size()) {
  std::iota(all_.begin(), all_.end(), 0);
}

bool Roster::any(SeatState state) const {
  return std::ranges::find(seats_, state, &Seat::state) != seats_.end();
}

Ranks Roster::ranks_that_are(SeatState state) const {
  Ranks ranks;
  for (const Rank rank : all_) {
    if ((*this)[rank].state == state) ranks.push_back(rank);
  }
  return ranks;
}

std::string Roster::name(Rank rank) const {
  const proto::Process& process = (*this)[rank].process;
  if (process.pid == 0) return fmt::format("rank {}", rank);
  return fmt::format("rank {} ({}, pid {})", rank, printable(process.host), process.pid);
}

std::string Roster::whereabouts(Rank rank, Time now) const {
  constexpr std::chrono::seconds noteworthy_silence{3};
  const Seat& seat = (*this)[rank];
  if (seat.state == SeatState::never_seen) return name(rank) + " never connected";
  std::string text = name(rank);
  if (!seat.failure.empty()) {
    text += " " + printable(seat.failure);
  } else if (seat.state == SeatState::closed) {
    text += " has closed";
  } else if (now - seat.last_heard > noteworthy_silence) {
    text += " has been silent for " + duration_text(now - seat.last_heard);
  } else {
    text += " is alive";
  }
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
  std::string text;
  Ranks never_seen;
  Ranks unlisted;
  std::size_t lines = 0;
  for (const Rank rank : ranks) {
    if ((*this)[rank].state == SeatState::never_seen) {
      never_seen.push_back(rank);
    } else if (++lines <= most_lines) {
      text += "\n  " + whereabouts(rank, now);
    } else {
      unlisted.push_back(rank);
    }
  }
  if (!unlisted.empty()) text += "\n  and " + ranks_text(unlisted);
  if (!never_seen.empty()) text += "\n  " + ranks_text(never_seen) + " never connected";
  return text;
}

}  // namespace gatherd::core
