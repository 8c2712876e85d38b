#include "core/chief/shared/history.h"

#include <algorithm>

namespace gatherd::core {

Dict SeatRecord::progress() const {
  Dict steps;
  for (const auto& [phase, step] : last_steps) steps.append(phase, step);
  return {{"last_steps", std::move(steps)},
          {"dropped_calls", std::min<std::uint64_t>(losses.dropped_calls, INT64_MAX)},
          {"skipped_values", std::min<std::uint64_t>(losses.skipped_values, INT64_MAX)}};
}

void LogMarks::raise_to(const LogMarks& newer) {
  for (const auto& [rank, count] : newer.batches) batches[rank] = std::max(batches[rank], count);
  for (const auto& [phase, step] : newer.steps) steps[phase] = std::max(steps[phase], step);
}

bool LogMarks::covers(Rank rank, std::uint64_t round, std::string_view phase,
                      std::int64_t step) const {
  const auto taken = batches.find(rank);
  const auto written = steps.find(phase);
  return taken != batches.end() && round < taken->second && written != steps.end() &&
         step <= written->second;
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
  for (const auto& [attempt, marks] : update.marks) {
    constexpr std::size_t most_generations = 64;
    std::vector<LogMarks>& all = attempts.at(attempt).marks;
    if (all.empty() || all.back().generation != marks.generation) {
      // A phase in which the new chief writes nothing keeps its step.
      all.push_back({marks.generation, {}, all.empty() ? marks.steps : all.back().steps});
    }
    all.back().raise_to(marks);
    if (all.size() > most_generations) all.erase(all.begin());
  }
}

}  // namespace gatherd::core
