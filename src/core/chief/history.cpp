#include "core/chief/history.h"

#include <algorithm>

namespace gatherd::core {

void LogMarks::raise_to(const LogMarks& newer) {
  for (const auto& [rank, count] : newer.batches) batches[rank] = std::max(batches[rank], count);
  for (const auto& [phase, step] : newer.steps) steps[phase] = std::max(steps[phase], step);
}

bool AttemptHistory::may_resume() const {
  return header.outcome == AttemptOutcome::running ||
         std::ranges::any_of(seats, [](const SeatRecord& seat) {
           return seat.state == SeatState::connected || seat.state == SeatState::lost;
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
  for (const auto& [attempt, marks] : update.marks) attempts.at(attempt).marks.raise_to(marks);
}

}  // namespace gatherd::core
