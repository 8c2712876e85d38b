#include "core/chief/shared/history.h"

#include <algorithm>

namespace gatherd::core {

Dict SeatRecord::progress() const {
  Dict steps;
  for (const auto& [phase, step] : last_steps) steps.append(phase, step);
  return {{"last_steps", std::move(steps)},
          {"dropped_calls", std::min<std::uint64_t>(losses.dropped_calls, INT64_MAX)},
          {"skipped_values", std::min<std::uint64_t>(losses.skipped_values, INT64_MAX)},
          {"memory", memory.limit > 0 ? Value(memory.to_dict()) : Value()}};
}

bool AttemptHistory::may_resume() const {
  return header.outcome == AttemptOutcome::running ||
         std::ranges::any_of(seats, [](const SeatRecord& seat) {
           return seat.state != SeatState::closed && seat.state != SeatState::failed;
         });
}

void RunHistory::apply(const RecordUpdate& update) {
  for (const AttemptHeader& header : update.attempts) {
    AttemptHistory& attempt = attempts[header.number];
    attempt.header = header;
    attempt.seats.resize(static_cast<std::size_t>(header.world_size));
  }
  for (const auto& [attempt, rank, seat] : update.seats) {
    attempts.at(attempt).seats.at(static_cast<std::size_t>(rank)) = seat;
  }
  marks.update(update.marks);
}

}  // namespace gatherd::core
