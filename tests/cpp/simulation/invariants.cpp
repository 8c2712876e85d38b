#include <bit>

#include "proto/value_codec.h"
#include "tests/cpp/simulation/faulty_job.h"
#include "tests/cpp/simulation/reducer_samples.h"

namespace gatherd::test {
namespace {

Rank size_of_job(const std::vector<Trainer>& trainers) {
  return static_cast<Rank>(trainers.size());
}

Violation wrong(const std::string& what, proto::Reducer reducer, const Dict& results) {
  return Violation{what + ", for " + std::string(name_of(reducer)) + ": " + to_string(results)};
}

void check_result(const Dict& results, const Ranks& members, std::int64_t round) {
  std::vector<Reported> reported;
  for (const Rank member : members) reported.push_back({member, value_of(member, round)});
  for (const proto::Reducer reducer : sampled_reducers()) {
    if (!is_right(reducer, reported, results)) throw wrong("a result is wrong", reducer, results);
  }
}

void check_round(const std::vector<Trainer>& trainers, std::size_t round, const Ranks& members) {
  const core::Completion* first = nullptr;
  for (const Rank member : members) {
    const auto& rounds = trainers[member].rounds;
    if (round >= rounds.size() || !rounds[round]->done) continue;
    const core::Completion& own = *rounds[round];
    if (own.failure && own.failure->kind != proto::FailureKind::timeout &&
        !own.failure->ends_group())
      throw Violation("a round fails for no reason: " + own.failure->message);
    // A rank that has lost its chief cannot learn the outcome, and says so.
    if (own.failure && own.failure->ends_group()) continue;
    if (first == nullptr) first = &own;
    require(own.failure.has_value() == first->failure.has_value() &&
                (own.failure || own.payload == first->payload),
            "members see different outcomes");
  }
  if (first == nullptr || first->failure) return;
  check_result(proto::decode_value(first->payload).as<Dict>(), members,
               static_cast<std::int64_t>(round));
}

Dict results_of(const Row& row) {
  Dict results = row.metrics;
  for (const auto& [key, text] : row.text) results.append(key, text);
  return results;
}

/// `recorded` has a bit for each call of each rank.
void check_logged_row(const Row& row, std::vector<std::uint64_t>& recorded) {
  const std::vector<proto::Reducer>& reducers = sampled_reducers();
  std::vector<std::vector<Reported>> reported(reducers.size());
  for (Rank rank = 0; rank < std::ssize(recorded); ++rank) {
    const Value* bits = row.metrics.find(std::to_string(rank));
    auto calls = bits != nullptr ? static_cast<std::uint64_t>(bits->as<std::int64_t>()) : 0;
    require((recorded[rank] & calls) == 0, "a call is recorded twice");
    for (recorded[rank] |= calls; calls != 0; calls &= calls - 1) {
      const int call = std::countr_zero(calls);
      reported[call % reducers.size()].push_back({rank, value_of(rank, call)});
    }
  }
  const Dict results = results_of(row);
  for (std::size_t i = 0; i < reducers.size(); ++i) {
    if (!reported[i].empty() && !is_right(reducers[i], reported[i], results))
      throw wrong("a row is not what its calls add up to", reducers[i], results);
  }
}

}  // namespace

void check_nobody_is_ahead(const std::vector<Trainer>& trainers, Rank rank) {
  const auto& rounds = trainers[rank].rounds;
  if (rounds.empty() || !rounds.back()->done || rounds.back()->failure) return;
  for (const Rank other : members_of(rounds.size() - 1, rank, size_of_job(trainers))) {
    require(trainers[other].rounds.size() >= rounds.size(),
            "a rank got an ack for a round that another has not entered");
  }
}

void check_rounds(const std::vector<Trainer>& trainers) {
  for (std::size_t round = 0; round < Trainer::all_calls / Trainer::calls_per_round; ++round) {
    for (Rank rank = 0; rank < size_of_job(trainers); ++rank) {
      const Ranks members = members_of(round, rank, size_of_job(trainers));
      if (members.front() == rank) check_round(trainers, round, members);
    }
  }
}

void check_rows(const std::vector<Trainer>& trainers, Simulation& job) {
  std::vector<std::uint64_t> recorded(trainers.size());
  std::map<std::string, std::int64_t> last_steps;
  for (const Row& row : job.typed_rows()) {
    if (row.source == "reduce") {
      const Ranks members = row.group ? row.group->ranks : members_of(0, 0, size_of_job(trainers));
      check_result(results_of(row), members, row.step);
      continue;
    }
    if (!row.late) {
      std::int64_t& last = last_steps.try_emplace(row.phase, -1).first->second;
      require(std::exchange(last, row.step) < row.step, "a step is written twice");
    }
    check_logged_row(row, recorded);
  }
  for (Rank rank = 0; rank < size_of_job(trainers); ++rank) {
    if (job.worker(rank).dead || trainers[rank].left_before_a_crash) continue;
    const auto unrecorded =
        static_cast<std::uint64_t>(Trainer::all_calls - std::popcount(recorded[rank]));
    require(unrecorded <= job.worker(rank).machine.dropped_calls(),
            "a call is neither recorded nor counted as lost");
  }
}

}  // namespace gatherd::test
