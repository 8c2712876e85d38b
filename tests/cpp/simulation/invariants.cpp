#include <bit>
#include <set>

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

/// Both have a bit for each call of each sender: those in any row, and those in a row of this step.
void check_logged_row(const Row& row, std::vector<std::uint64_t>& recorded,
                      std::vector<std::uint64_t>& at_step) {
  const std::vector<proto::Reducer>& reducers = sampled_reducers();
  std::vector<std::vector<Reported>> reported(reducers.size());
  at_step.resize(recorded.size());
  for (Rank rank = 0; rank < std::ssize(recorded); ++rank) {
    const Value* bits = row.metrics.find(std::to_string(rank));
    auto calls = bits != nullptr ? static_cast<std::uint64_t>(bits->as<std::int64_t>()) : 0;
    // The last is the guest, whose values stay with a step that the ranks log again.
    const bool may_have_them_again = row.amends || rank + 1 == std::ssize(recorded);
    require((recorded[rank] & calls & ~(may_have_them_again ? at_step[rank] : 0)) == 0,
            "a call is recorded twice");
    at_step[rank] |= calls;
    for (recorded[rank] |= calls; calls != 0 && row.phase != wild_phase; calls &= calls - 1) {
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

void check_nothing_has_failed(const std::vector<Trainer>& trainers, Simulation& job) {
  for (const Trainer& trainer : trainers) {
    for (const auto& round : trainer.rounds) require(!round->failure, "a relay has failed a round");
  }
  const core::AttemptHeader header = job.history().attempts.at(0).header;
  require(header.outcome == core::AttemptOutcome::completed &&
              std::ranges::none_of(header.findings, &core::Finding::stops_the_job),
          "a rank is blamed for its relay");
}

void check_rounds(const std::vector<Trainer>& trainers) {
  for (std::size_t round = 0; round < Trainer::all_calls / Trainer::calls_per_round; ++round) {
    for (Rank rank = 0; rank < size_of_job(trainers); ++rank) {
      const Ranks members = members_of(round, rank, size_of_job(trainers));
      if (members.front() == rank) check_round(trainers, round, members);
    }
  }
}

void check_rows(const std::vector<Trainer>& trainers, Simulation& job, const SimulatedWorker& guest,
                std::int64_t guests_calls) {
  std::vector<std::uint64_t> recorded(trainers.size() + 1);
  std::map<std::pair<std::string, std::int64_t>, std::vector<std::uint64_t>> by_step;
  std::set<std::pair<Ranks, std::int64_t>> reduced;
  for (const Row& row : job.typed_rows()) {
    if (row.source == "reduce") {
      const Ranks members = row.group ? row.group->ranks : members_of(0, 0, size_of_job(trainers));
      check_result(results_of(row), members, row.step);
      // Its mark is not synced, and so may be lost with the power while its row is not.
      require(reduced.emplace(members, row.step).second || job.disk.has_lost_power(),
              "a round's row is written twice");
      continue;
    }
    std::vector<std::uint64_t>& at_step = by_step[{row.phase, row.step}];
    require(at_step.empty() || row.amends || row.late || row.phase == wild_phase,
            "a step is written twice");
    check_logged_row(row, recorded, at_step);
  }
  const auto check_losses = [](const SimulatedWorker& worker, std::int64_t calls,
                               std::uint64_t bits) {
    require(std::cmp_less_equal(calls - std::popcount(bits), worker.machine.dropped_calls()),
            "a call is neither recorded nor counted as lost");
  };
  for (Rank rank = 0; rank < size_of_job(trainers); ++rank) {
    if (!job.worker(rank).dead && !trainers[rank].left_before_a_crash)
      check_losses(job.worker(rank), Trainer::all_calls, recorded[rank]);
    if (trainers[rank].died_on_its_first_lane && !job.has_lost_a_chief())
      check_losses(job.worker(rank), trainers[rank].calls, recorded[rank]);
  }
  // A chief that finds the job over has no place for the guest.
  if (!guest.machine.chief_lost_since()) check_losses(guest, guests_calls, recorded.back());
}

}  // namespace gatherd::test
