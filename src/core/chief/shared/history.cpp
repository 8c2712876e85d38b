#include "core/chief/shared/history.h"

#include <algorithm>

#include "base/row_format.h"

namespace gatherd::core {
namespace {

std::size_t bytes_behind(const Dict& dict);

std::size_t bytes_behind(const Value& value) {
  if (const auto* text = value.get_if<std::string>()) return text->capacity();
  if (const auto* dict = value.get_if<Dict>()) return bytes_behind(*dict);
  const auto* list = value.get_if<List>();
  if (list == nullptr) return 0;
  std::size_t bytes = list->capacity() * sizeof(Value);
  for (const Value& item : *list) bytes += bytes_behind(item);
  return bytes;
}

std::size_t bytes_behind(const Dict& dict) {
  std::size_t bytes = dict.size() * sizeof(Dict::Item);
  for (const auto& [key, value] : dict) bytes += bytes_behind(key) + bytes_behind(value);
  return bytes;
}

}  // namespace

std::size_t bytes_of(const Row& row) {
  const std::size_t ranks =
      row.missing.size() + row.dropped.size() + (row.group ? row.group->ranks.size() : 0);
  std::size_t bytes = sizeof(Row) + row.phase.size() + (ranks * sizeof(Rank));
  for (const auto& [name, field] : keyed_fields) bytes += bytes_behind(row.*field);
  return bytes;
}

Dict SeatRecord::progress() const {
  Dict steps;
  for (const auto& [phase, step] : last_steps) steps.append(phase, step);
  return {{"last_steps", std::move(steps)},
          {"dropped_calls", std::min<std::uint64_t>(losses.dropped_calls, INT64_MAX)},
          {"skipped_values", std::min<std::uint64_t>(losses.skipped_values, INT64_MAX)},
          {"memory", memory.limit > 0 ? Value(memory.to_dict()) : Value()}};
}

bool AttemptHeader::was_stopped() const {
  return std::ranges::find(findings, Finding::Kind::stopped, &Finding::kind) != findings.end();
}

bool AttemptHistory::may_resume() const {
  return header.outcome == AttemptOutcome::running ||
         std::ranges::any_of(seats, [](const SeatRecord& seat) {
           return seat.state != SeatState::closed && seat.state != SeatState::failed;
         });
}

std::set<AttemptNumber> RunHistory::attempts_with_losses() const {
  const auto has_dropped = [](const SeatRecord& seat) { return seat.losses.dropped_calls > 0; };
  std::set<AttemptNumber> numbers;
  for (const auto& [number, attempt] : attempts) {
    if (attempt.header.tells_of_losses() || std::ranges::any_of(attempt.seats, has_dropped))
      numbers.insert(number);
  }
  return numbers;
}

void RunHistory::apply(const RecordUpdate& update) {
  for (const AttemptHeader& header : update.attempts) {
    AttemptHistory& attempt = attempts[header.number];
    const std::uint64_t lost_rows = attempt.header.lost_rows;
    attempt.header = header;
    attempt.header.lost_rows = lost_rows;
    attempt.seats.resize(static_cast<std::size_t>(header.world_size));
  }
  for (const auto& [attempt, rank, seat] : update.seats) {
    attempts.at(attempt).seats.at(static_cast<std::size_t>(rank)) = seat;
  }
  marks.update(update.marks);
}

}  // namespace gatherd::core
