// Ranks log, skip, lag, stray, go back, fail and resume at random, beside guests and a chief that
// crashes. No call may be lost, and `export` is compared with the model.
#include <fmt/format.h>

#include <bit>
#include <fstream>

#include "os/process.h"
#include "record/reading/joined_rows.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/scratch_directory.h"
#include "tests/cpp/simulation/going_back_model.h"
#include "tests/cpp/simulation/simulation.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

/// A value is a sum with a field for each rank, and one for the guest. A rank puts the number of
/// the visit there, so a value tells whose calls it holds, and whether it mixes two visits.
constexpr unsigned field_bits = 12;
constexpr Rank guest = 4;

std::int64_t field(std::int64_t value, Rank sender) {
  return (value >> (field_bits * sender)) & ((1 << field_bits) - 1);
}

struct ScriptedCall {
  std::int64_t step;
  bool commit;
  std::string phase;
  std::vector<std::string> keys;
  std::int64_t value;
};

/// The ranks make their calls, each at its own pace. When all have, the guest makes its own.
struct Scene {
  std::array<std::deque<ScriptedCall>, guest + 1> calls{};
};

/// Makes up a job, attempt by attempt, and tells the model.
class Plot {
 public:
  /// Unless the chief `keeps_all` calls for amending, a guest scores no step twice, and no rank
  /// skips one.
  Plot(std::uint64_t seed, Rank ranks, bool keeps_all)
      : random_(seed), ranks_(ranks), everyone_((1U << ranks) - 1), keeps_all_(keeps_all) {}

  std::vector<Scene> next_attempt(int config, bool completes) {
    scenes_.assign(1, {});
    visits_.clear();
    used_by_some_.clear();
    story += fmt::format("\nconfig {}, {}:", config, completes ? "completes" : "fails");
    if (++attempts_ > 1) step_ = chance(3) ? first_ : step_among_old(0);
    opening_ = resumed_at_ = step_;
    had_.clear();
    for (auto& [step, score] : scores_) score.is_stale = true;
    for (std::int64_t moves = below(6); moves >= 0; --moves) {
      run(4 + below(8));
      if (moves > 0) move();
    }
    if (!completes && ranks_ > 1 && chance(2)) log(everyone_ >> 1U, step_, {"loss"}, "train", true);
    model.add_attempt(visits_, config, completes);
    return std::move(scenes_);
  }

  /// The guest's last score of each step, whatever its lap.
  [[nodiscard]] std::map<std::int64_t, std::int64_t> scores() const {
    std::map<std::int64_t, std::int64_t> sums;
    for (const auto& [step, score] : scores_) sums[step] = score.sum << (field_bits * guest);
    return sums;
  }

  Model model;
  /// For whoever must understand a failure: each visit as step, key, ranks and number.
  std::string story;

 private:
  using RankBits = unsigned;

  struct Score {
    std::int64_t sum = 0;
    /// The job has gone back over its step since.
    bool is_stale = false;
  };

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random_() % end); }
  bool chance(std::int64_t one_in) { return below(one_in) == 0; }
  [[nodiscard]] bool are_most(RankBits ranks) const { return 2 * std::popcount(ranks) > ranks_; }
  /// At least two steps before the last one.
  std::int64_t step_among_old(std::int64_t from) {
    from = std::max(from, first_);
    return from + (stride_ * below(((step_ - from) / stride_) - 2));
  }

  /// Only rank 0 has "lr".
  void log(RankBits ranks, std::int64_t step, const std::vector<std::string>& keys,
           const std::string& phase = "train", bool commit = false) {
    ++number_;
    story += fmt::format(" {}{}{}={:x}", step, keys[0] == "loss" ? "" : keys[0],
                         ranks == everyone_ ? "" : fmt::format("[{:b}]", ranks), number_);
    std::int64_t sum = 0;
    for (Rank rank = 0; rank < ranks_; ++rank) {
      if ((ranks & (1U << rank)) == 0) continue;
      const std::int64_t value = number_ << (field_bits * rank);
      sum += value;
      auto& calls = scenes_.back().calls.at(rank);
      const bool has_lr = rank == 0 && keys[0] == "loss";
      const bool is_apart = has_lr && chance(2);
      if (is_apart) calls.push_back({step, false, phase, {"lr"}, value});
      calls.push_back({step, commit || chance(2), phase, keys, value});
      if (has_lr && !is_apart) calls.back().keys.emplace_back("lr");
    }
    for (const std::string& key : keys) visits_.push_back({key, step, sum, are_most(ranks)});
    if (keys[0] == "loss" && (ranks & 1U) != 0) visits_.push_back({"lr", step, field(sum, 0)});
  }

  /// Ranks other than 0 skip steps, but neither the first two nor the last but one.
  void run(std::int64_t steps) {
    for (std::int64_t i = 0; i < steps; ++i, step_ += stride_) {
      const bool may_skip = skips_ && i > 1 && i != steps - 2;
      had_[step_] = may_skip ? static_cast<RankBits>(random_() | 1U) & everyone_ : everyone_;
      log(had_[step_], step_, {"loss"}, "train", skips_);
      if (evaluates_ && step_ > first_ && (step_ - first_) % 4 == 0)
        log(everyone_, step_, {"acc"}, "eval", skips_);
    }
    if (chance(2) && opening_ == resumed_at_) score();
  }

  void score() {
    for (std::int64_t calls = 1 + below(3); calls > 0; --calls) {
      const std::int64_t step = step_among_old(0);
      if (!keeps_all_ && scores_.contains(step)) continue;
      const std::int64_t value = 1 + below(9);
      story += fmt::format(" {}score={}", step, value);
      Score& score = scores_[step];
      score = {(score.is_stale ? 0 : score.sum) + value};
      scenes_.back().calls[guest].push_back(
          {step, false, "train", {"score"}, value << (field_bits * guest)});
    }
    scenes_.emplace_back();
  }

  void go_back_to(std::int64_t step) {
    for (auto& [scored, score] : scores_)
      score.is_stale = score.is_stale || (scored >= step && scored < step_);
    had_.erase(had_.lower_bound(step), had_.end());
    opening_ = std::min(opening_, step);
    step_ = step;
  }

  /// Some of the ranks go over steps again, while the others wait where they are.
  void go_back_in_part(RankBits ranks, std::int64_t from) {
    // The nth time that a rank goes on from a step pairs with the nth time of the others.
    if (from == first_ || evaluates_ || skips_ || !used_by_some_.insert(from).second) return;
    const std::int64_t end = step_;
    if (are_most(ranks)) go_back_to(from);
    for (step_ = from; step_ < end; step_ += stride_) log(ranks, step_, {"loss"});
  }

  /// Each rank logs the same new steps, in an order of its own.
  void fill_gaps() {
    const std::int64_t count = 2 + below(3);
    for (std::int64_t i = 0; i < count; ++i)
      log(everyone_, gaps_filled_++, {"extra"}, "side", true);
    for (Rank rank = 0; rank < ranks_; ++rank) {
      auto& calls = scenes_.back().calls.at(rank);
      std::shuffle(calls.end() - count, calls.end(), random_);
    }
  }

  void move() {
    const std::int64_t step = step_among_old(opening_);
    const RankBits some = 1 + static_cast<RankBits>(below(everyone_));
    const std::int64_t kind = below(8);
    story += " |";
    if (kind == 0) {
      go_back_to(first_);
    } else if (kind < 3) {
      if (!used_by_some_.contains(step)) go_back_to(step);
    } else if (kind == 3) {
      log(everyone_, step, {"loss"}, "train", true);
    } else if (kind == 4) {
      if (had_[step] == everyone_) log(some, step, {"loss"}, "train", true);
    } else if (kind == 5) {
      go_back_in_part(some, step);
    } else if (attempts_ == 1 && kind == 6) {
      fill_gaps();
    } else if (attempts_ == 1) {
      log(1, 1'000'000 + number_, {"stray"}, "train", true);
    }
  }

  std::mt19937_64 random_;
  Rank ranks_;
  RankBits everyone_;
  bool keeps_all_;
  std::int64_t first_ = below(3);
  std::int64_t stride_ = 1 + below(2);
  bool skips_ = chance(3) && keeps_all_;
  bool evaluates_ = chance(3);
  std::int64_t step_ = first_;
  /// The attempt's lowest step.
  std::int64_t opening_ = 0;
  std::int64_t resumed_at_ = 0;
  std::int64_t number_ = 0;
  std::int64_t gaps_filled_ = 0;
  int attempts_ = 0;
  std::map<std::int64_t, RankBits> had_;
  std::set<std::int64_t> used_by_some_;
  std::map<std::int64_t, Score> scores_;
  std::vector<Scene> scenes_;
  std::vector<Visit> visits_;
};

/// One job, from its seed to its verdict.
class Performance {
 public:
  explicit Performance(std::uint64_t seed)
      : ranks_(static_cast<Rank>(1 + (seed % 4))),
        has_crashes_(seed % 7 == 3 || seed % 7 == 5),
        has_little_memory_(seed % 7 == 6),
        job_({.world_size = ranks_,
              .settings = {.patience = seed % 3 * 500ms,
                           .max_log_bytes =
                               has_little_memory_ ? 64 * limits::kib : 256 * limits::mib},
              .seed = seed,
              .longest_delay = 60ms,
              .hosts = seed % 11 == 10 ? 2 : 0}),
        plot_(seed, ranks_, !has_crashes_ && !has_little_memory_) {
    for (std::uint32_t attempt = 0; attempt <= seed % 5 / 2; ++attempt) play_attempt(attempt);
  }

  /// These are empty if all is well.
  std::string lost_call();
  std::string wrong_value();
  std::string account() {
    return plot_.story + "\n" + job_.disk.read(record::rows_path(simulated_dir)).value_or("");
  }

 private:
  bool chance(std::uint64_t one_in) { return job_.random() % one_in == 0; }

  void play_attempt(std::uint32_t attempt) {
    const int config = chance(3) ? 1 : 0;
    const bool completes = chance(2);
    for (Rank rank = 0; rank < ranks_ && attempt > 0; ++rank) job_.add_worker(rank);
    job_.worker(0).machine.set_config({{"config", config}});
    guest_ = &job_.add_guest();
    job_.run_until([&] { return guest_->machine.welcome().has_value(); });
    job_.run_for(200ms);
    std::vector<Scene> scenes = plot_.next_attempt(config, completes);
    for (Scene& scene : scenes) {
      play(scene, completes && &scene == &scenes.back());
      for (const ScriptedCall& call : scene.calls[guest]) make(*guest_, call);
      deliver();
    }
    // What the chief has not yet written is lost if the rank that could send it again dies too.
    if (has_crashes_) job_.run_for(5s);
    for (Rank rank = 0; rank < ranks_ && !completes; ++rank) job_.worker(rank).dead = true;
    job_.close_all();
    job_.run_until([&] {
      return job_.history().attempts.at(attempt).header.outcome != core::AttemptOutcome::running;
    });
  }

  void make(SimulatedWorker& worker, const ScriptedCall& call) {
    NamedPartials values;
    for (const std::string& key : call.keys) {
      values.emplace_back(key, proto::Partial{proto::Reducer::sum, proto::Domain::integer, 1,
                                              proto::Cell{.weight = 1, .integer = call.value}});
      made_.emplace(key, call.step, call.value);
    }
    worker.log(values, call.step, call.commit, call.phase);
  }

  void deliver() {
    const auto is_through = [](SimulatedWorker& worker) {
      return worker.machine.farewell() || !worker.machine.log_queue().has_outgoing();
    };
    job_.run_for(2 * core::tick);
    job_.run_until([&] {
      for (Rank rank = 0; rank < ranks_; ++rank) {
        if (!is_through(job_.worker(rank))) return false;
      }
      return is_through(*guest_);
    });
  }

  /// Each rank now and then rests for longer than `patience`.
  void play(Scene& scene, bool closes) {
    std::vector<Time> rests_until(ranks_);
    const auto has_calls = [](const auto& calls) { return !calls.empty(); };
    while (std::any_of(scene.calls.begin(), scene.calls.begin() + ranks_, has_calls)) {
      for (Rank rank = 0; rank < ranks_; ++rank) {
        auto& calls = scene.calls.at(rank);
        if (job_.now() < rests_until[rank] || calls.empty()) continue;
        for (auto burst = job_.random() % 8; burst > 0 && !calls.empty(); --burst) {
          make(job_.worker(rank), calls.front());
          calls.pop_front();
        }
        if (calls.empty() && closes) job_.worker(rank).close();
        if (chance(16)) rests_until[rank] = job_.now() + (job_.random() % 40 * 50ms);
      }
      if (has_crashes_ && chance(25)) {
        job_.kill_chief();
        if (chance(2)) job_.disk.lose_power();
        job_.start_chief();
      }
      job_.run_for(core::tick);
    }
    deliver();
  }

  /// A sender's share may be absent only after a crash or beyond the reach of amending, and only
  /// from a row that says so.
  [[nodiscard]] bool is_right(const Row& row, std::int64_t value, std::int64_t expected) const {
    for (Rank sender = 0; sender <= guest; ++sender) {
      const bool is_excused = (has_crashes_ || has_little_memory_) && field(value, sender) == 0 &&
                              std::ranges::count(row.missing, sender) > 0;
      if (field(value, sender) != field(expected, sender) && !is_excused) return false;
    }
    return true;
  }

  Rank ranks_;
  bool has_crashes_;
  bool has_little_memory_;
  Simulation job_;
  Plot plot_;
  SimulatedWorker* guest_ = nullptr;
  std::set<std::tuple<std::string, std::int64_t, std::int64_t>> made_;
};

std::string Performance::lost_call() {
  for (const Row& row : job_.typed_rows()) {
    for (const auto& [key, value] : row.metrics) {
      for (Rank rank = 0; rank < guest; ++rank)
        made_.erase({key.as<std::string>(), row.step,
                     field(value.as<std::int64_t>(), rank) << (field_bits * rank)});
    }
  }
  for (const auto& [key, step, value] : made_) {
    if (key != "score") return fmt::format("no row has {} = {:x} at step {}", key, value, step);
  }
  return "";
}

std::string Performance::wrong_value() {
  static const ScratchDirectory scratch;
  for (const auto path : {record::rows_path, record::run_file_path})
    std::ofstream(path(scratch.path())) << job_.disk.read(path(simulated_dir)).value_or("");
  Laps expected = plot_.model.laps;
  std::map<std::int64_t, std::int64_t> scores;
  for (record::JoinedRows joined(scratch.path(), {}); const auto row = joined.next();) {
    for (const auto& [label, metric] : row->metrics) {
      const auto& key = label.as<std::string>();
      const auto value = metric.as<std::int64_t>();
      if (key == "score") scores[row->step] = value;
      if (key == "score") continue;
      // The model has no lap for a key that only goes along with others.
      const auto lap = static_cast<std::size_t>(key == "stray" ? 0 : row->lap.value_or(0));
      auto& laps = expected[key];
      const auto point =
          lap < laps.size() ? laps[lap].extract(row->step) : decltype(laps[0].extract(0))();
      if (!point || !is_right(*row, value, point.mapped())) {
        return fmt::format("{} is {:x} at step {} of lap {}, and not {:x}", key, value, row->step,
                           lap, point ? point.mapped() : 0);
      }
    }
  }
  for (const auto& [key, laps] : expected) {
    for (std::size_t lap = 0; lap < laps.size(); ++lap) {
      if (!laps[lap].empty())
        return fmt::format("{} lacks step {} of lap {}", key, laps[lap].begin()->first, lap);
    }
  }
  return scores == plot_.scores() ? "" : "the guest's scores differ";
}

TEST_CASE("export follows the model of going back, however ranks lag and chiefs crash") {
  const std::uint64_t first = std::stoull(os::variable("GATHERD_FIRST_SEED").value_or("0"));
  const std::uint64_t count = std::stoull(os::variable("GATHERD_SEEDS").value_or("300"));
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    Performance performance(seed);
    std::string fault = performance.lost_call();
    if (fault.empty()) fault = performance.wrong_value();
    INFO("seed " << seed << ": " << fault << (count == 1 ? performance.account() : ""));
    CHECK(fault.empty());
  }
}

TEST_CASE("a row of reduce that was acked a second ago outlasts a loss of power") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Simulation job({.world_size = 1, .seed = seed});
    for (std::int64_t step = 0; step < 3; ++step) {
      const auto round =
          job.worker(0).start({.kind = proto::CallKind::reduce, .step = step, .phase = "val"},
                              encoded({{"x", number(1)}}));
      REQUIRE(job.run_until([&] { return round->done; }));
    }
    job.run_for(1s);
    job.kill_chief();
    job.disk.lose_power();
    CHECK(job.rows().size() == 3);
  }
}

}  // namespace
}  // namespace gatherd::test
