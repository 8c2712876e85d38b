// Ranks log, skip, lag, go back and resume at random, beside guests. What `export` gives must equal
// a plain reference, which sees the job as its author does: one step after the other.
#include <fmt/format.h>

#include <set>

#include "os/file.h"
#include "os/process.h"
#include "record/reading/joined_rows.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/scratch_directory.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

/// The sum of the current values, by key and step.
using Curves = std::map<std::string, std::map<std::int64_t, std::int64_t>>;

struct LoggedValues {
  std::int64_t step;
  bool commit;
  NamedPartials values;
};

/// Makes up a job: each sender's calls, attempt by attempt, and the curves that they stand for.
class Story {
 public:
  Story(std::uint64_t seed, Rank ranks) : random_(seed), ranks_(ranks) {}

  /// The last sender is a guest.
  std::vector<std::deque<LoggedValues>> next_attempt() {
    calls_.assign(static_cast<std::size_t>(ranks_) + 1, {});
    step_ = step_ == 0 ? 0 : below(step_);
    first_step_ = step_;
    epoch_ = 0;
    checkpoints_.clear();
    lowest_of_attempt_.clear();
    older_ = std::exchange(current_, {});
    log(ranks_, first_step_, {"reward"});
    for (std::int64_t stretches = 1 + below(4); stretches > 0; --stretches) {
      for (std::int64_t steps = 3 + below(12); steps > 0; --steps) train(false);
      if (stretches > 1) roll_back();
    }
    // A guest's key resumes only at a step that ranks have too, which before their first is an
    // epoch.
    for (const auto& [step, value] : current_["reward"]) {
      if (step < epoch_)
        lowest_of_attempt_["reward"] = std::min(lowest_of_attempt_["reward"], step);
    }
    for (const auto& [key, curve] : older_) {
      const auto resumed = lowest_of_attempt_.find(key);
      for (const auto& [step, value] : curve) {
        if (resumed == lowest_of_attempt_.end() || step < resumed->second)
          current_[key].emplace(step, value);
      }
    }
    return std::move(calls_);
  }

  [[nodiscard]] const Curves& curves() const { return current_; }

 private:
  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random_() % end); }
  bool chance(std::int64_t one_in) { return below(one_in) == 0; }

  void log(Rank sender, std::int64_t step, const std::vector<std::string>& keys,
           bool commit = false) {
    LoggedValues& call = calls_[sender].emplace_back(LoggedValues{step, commit, {}});
    for (const std::string& key : keys) {
      const std::int64_t value = 1 + below(1'000'000);
      call.values.emplace_back(key, proto::Partial{proto::Reducer::sum, proto::Domain::integer, 1,
                                                   proto::Cell{.weight = 1, .integer = value}});
      current_[key][step] += value;
      if (sender == ranks_ && step != first_step_) continue;
      std::int64_t& lowest = lowest_of_attempt_.try_emplace(key, step).first->second;
      lowest = std::min(lowest, step);
    }
  }

  /// Ranks skip steps, but not the first of a checkpoint, from which they may go on again.
  void train(bool is_checkpoint) {
    is_checkpoint = is_checkpoint || step_ == first_step_ || chance(3);
    if (is_checkpoint) checkpoints_.insert(step_);
    const bool ends_epoch = is_checkpoint && epoch_ <= step_ && chance(3);
    const bool strays = chance(40);
    for (Rank rank = 0; rank < ranks_; ++rank) {
      if (!is_checkpoint && chance(4)) continue;
      if (rank == 0) log(rank, step_, {"lr"});
      if (chance(3)) log(rank, step_, {"loss"});
      log(rank, step_, {"tokens", "loss"}, chance(2));
      if (ends_epoch) log(rank, epoch_, {"per_epoch"}, epoch_ < step_ && chance(2));
      if (strays && chance(2)) log(rank, 1'000'000 + stray_steps_++, {"loss"}, true);
    }
    epoch_ += ends_epoch ? 1 : 0;
    if (chance(2)) log(ranks_, below(step_ + 5), {"reward"});
    ++step_;
  }

  void roll_back() {
    // A rank may not have finished the last checkpoint's step, which would then only be added to.
    if (checkpoints_.size() < 2) return;
    step_ = *std::next(checkpoints_.begin(), below(std::ssize(checkpoints_) - 1));
    checkpoints_.erase(checkpoints_.lower_bound(step_), checkpoints_.end());
    for (const char* key : {"lr", "loss", "tokens"})
      current_[key].erase(current_[key].lower_bound(step_), current_[key].end());
    train(true);
  }

  std::mt19937_64 random_;
  Rank ranks_;
  std::vector<std::deque<LoggedValues>> calls_;
  std::int64_t step_ = 0;
  std::int64_t first_step_ = 0;
  std::int64_t epoch_ = 0;
  std::int64_t stray_steps_ = 0;
  std::set<std::int64_t> checkpoints_;
  std::map<std::string, std::int64_t> lowest_of_attempt_;
  Curves older_;
  Curves current_;
};

/// Each sender goes at a pace of its own, and now and then rests for longer than `patience`.
void play(Simulation& job, std::vector<std::deque<LoggedValues>> calls, SimulatedWorker& guest) {
  std::vector<Time> rests_until(calls.size());
  while (!std::ranges::all_of(calls, &std::deque<LoggedValues>::empty)) {
    for (Rank sender = 0; sender < std::ssize(calls); ++sender) {
      if (job.now() < rests_until[sender]) continue;
      SimulatedWorker& worker = sender < job.options().world_size ? job.worker(sender) : guest;
      for (auto burst = job.random() % 8; burst > 0 && !calls[sender].empty(); --burst) {
        const LoggedValues& call = calls[sender].front();
        worker.log(call.values, call.step, call.commit);
        calls[sender].pop_front();
      }
      if (job.random() % 16 == 0) rests_until[sender] = job.now() + (job.random() % 40 * 50ms);
    }
    job.run_for(core::tick);
  }
  job.close_all();
}

Curves exported(Simulation& job) {
  static const ScratchDirectory scratch;
  const std::string rows = job.disk.read(record::rows_path(simulated_dir)).value_or("");
  os::replace_file(record::rows_path(scratch.path()), rows);
  record::JoinedRows joined(scratch.path(), {});
  Curves curves;
  while (const auto row = joined.next()) {
    for (const auto& [key, value] : row->metrics)
      curves[key.as<std::string>()][row->step] = value.as<std::int64_t>();
  }
  return curves;
}

std::string first_difference(const Curves& expected, Curves actual) {
  const auto step_at = [](auto point, const auto& curve) {
    return point != curve.end() ? point->first : INT64_MAX;
  };
  for (const auto& [key, curve] : expected) {
    const auto [ours, theirs] = std::ranges::mismatch(curve, actual[key]);
    if (ours != curve.end() || theirs != actual[key].end())
      return fmt::format("{} at step {}", key,
                         std::min(step_at(ours, curve), step_at(theirs, actual[key])));
  }
  return actual.size() == expected.size() ? "" : "a key too many";
}

TEST_CASE("export equals a plain reference, however ranks skip, lag, go back and resume") {
  const std::uint64_t first = std::stoull(os::variable("GATHERD_FIRST_SEED").value_or("0"));
  const std::uint64_t count = std::stoull(os::variable("GATHERD_SEEDS").value_or("1000"));
  std::string differences;
  for (std::uint64_t seed = first; seed < first + count && differences.size() < 1000; ++seed) {
    const auto ranks = static_cast<Rank>(1 + (seed % 4));
    Simulation job({.world_size = ranks,
                    .settings = {.patience = seed % 3 * 500ms},
                    .seed = seed,
                    .longest_delay = 60ms});
    Story story(seed, ranks);
    for (std::uint64_t attempt = 0; attempt <= seed % 5 / 2; ++attempt) {
      for (Rank rank = 0; rank < ranks && attempt > 0; ++rank) job.add_worker(rank);
      SimulatedWorker& guest = job.add_guest();
      job.run_until([&] { return guest.machine.welcome().has_value(); });
      job.run_for(200ms);
      play(job, story.next_attempt(), guest);
    }
    if (const std::string where = first_difference(story.curves(), exported(job)); !where.empty()) {
      differences += fmt::format(
          "seed {}: {}\n{}", seed, where,
          count == 1 ? job.disk.read(record::rows_path(simulated_dir)).value_or("") : "");
    }
  }
  INFO(differences);
  CHECK(differences.empty());
}

TEST_CASE("a set of steps is exact within its stretches, and beyond them loses no step") {
  for (const std::size_t most_stretches : {1000, 8}) {
    std::mt19937_64 random(most_stretches);
    core::StepSet steps;
    std::set<std::int64_t> expected;
    for (int turn = 0; turn < 3000; ++turn) {
      const auto step = static_cast<std::int64_t>((random() % 100) * (1 + (random() % 3)));
      if (random() % 50 == 0) {
        steps.erase_from(step);
        expected.erase(expected.lower_bound(step), expected.end());
      } else {
        steps.insert(step, most_stretches);
        expected.insert(step);
      }
      std::set<std::int64_t> held;
      for (std::int64_t other = 0; other < 300; ++other) {
        if (steps.contains(other)) held.insert(other);
      }
      REQUIRE(steps.stretches().size() <= most_stretches);
      REQUIRE((most_stretches == 8 ? std::ranges::includes(held, expected) : held == expected));
    }
  }
}

}  // namespace
}  // namespace gatherd::test
