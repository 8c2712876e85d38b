// The state machines of a chief, its relays and their workers, on a modelled cluster. It has no
// socket and no disk. Prints its figures as JSON.
#include <fmt/format.h>

#include <deque>

#include "base/json.h"
#include "bench/modelled_cluster.h"
#include "core/calls/captured_call.h"
#include "core/chief/chief_machine.h"
#include "core/chief/rounds/combine.h"
#include "core/relay/relay_machine.h"
#include "core/worker/worker_machine.h"
#include "proto/value_codec.h"

namespace gatherd::bench {
namespace {

using namespace std::chrono_literals;

constexpr int keys = 20;
constexpr std::uint32_t chief = 0;

enum Timer : std::uint8_t { starts, ticks, is_due, reduces, logs };

double seconds(Duration duration) { return core::Seconds(duration).count(); }

/// Process 0 is the chief, the next are the relays, and the rest the ranks. A rank that moves to
/// its lane is a new peer, whose name is its number plus that of all processes.
class SimulatedTree {
 public:
  SimulatedTree(Rank size, Rank ranks_on_a_host, const CostModel& model)
      : size_(size),
        ranks_on_a_host_(ranks_on_a_host),
        first_rank_(1 + ((size + ranks_on_a_host - 1) / ranks_on_a_host)),
        processes_(first_rank_ + size),
        cluster_(model, processes_) {
    for (std::uint32_t id = 1; id < first_rank_; ++id) relays_.emplace_back(*this, id);
    for (Rank rank = 0; rank < size; ++rank) workers_.emplace_back(*this, rank);
    for (std::uint32_t id = 0; id < processes_; ++id) cluster_.set_timer(id, began_, starts);
  }

  Dict run() {
    Dict figures{{"start-up", seconds(run_until([&] { return on_lanes_ == size_; }) - began_)}};
    rest(1500ms);
    constexpr int round_count = 15;
    std::vector<double> rounds(round_count);
    const Duration cpu_before = cluster_.cpu_of(chief);
    for (double& round : rounds) round = seconds(reduce());
    figures.append("the chief's CPU in a round",
                   seconds(cluster_.cpu_of(chief) - cpu_before) / round_count);
    if (right_results_ != std::int64_t{size_} * round_count) throw Error("a result is wrong");
    std::ranges::sort(rounds);
    figures.append("round", rounds[round_count / 2]);
    figures.append("slowest round", rounds.back());
    const Time logged = tell_all(logs);
    figures.append("row", seconds(run_until([&] { return right_rows_ == 1; }) - logged));
    figures.append("the chief's CPU in a logged step", seconds(log_steps()));
    const Duration idle_before = cluster_.cpu_of(chief);
    rest(1s);
    figures.append("the chief's CPU in an idle second",
                   seconds(cluster_.cpu_of(chief) - idle_before));
    dead_ = size_ / 3;
    const Time died = cluster_.now();
    figures.append("death",
                   seconds(std::max(reduce(), run_until([&] { return is_death_found_; }) - died)));
    if (right_blames_ != size_ - 1) throw Error("a rank has blamed another than the dead one");
    figures.append("levels", levels());
    return figures;
  }

 private:
  struct Relay {
    Relay(SimulatedTree& tree, std::uint32_t id)
        : machine(
              tree.began_, {.host = "node", .pid = id, .address = std::to_string(id)},
              {[&tree](const proto::Process& process) { return process.pid == tree.dead_ + 1; },
               [&tree](const proto::Process& process) { return process.pid != tree.dead_ + 1; }},
              {.offer = [] { return "a lane"; }}) {}

    core::RelayMachine machine;
    std::uint32_t parent = chief;
    Time timer = Time::max();
  };

  struct Worker {
    Worker(const SimulatedTree& tree, Rank rank)
        : machine(
              tree.began_,
              {.hello = {.rank = rank,
                         .world_size = tree.size_,
                         .incarnation = std::to_string(rank),
                         .process = {fmt::format("node{}", rank / tree.ranks_on_a_host_), rank + 1},
                         .tells_passes = true},
               .has_ended = is_out_of_sight,
               .vitals = [](Time /*now*/) { return proto::Vitals{}; }}) {}

    core::WorkerMachine machine;
    std::shared_ptr<const core::Completion> round;
    std::int64_t next_step = 0;
    bool is_on_lane = false;
    bool is_counted = false;
  };

  static bool is_out_of_sight(const proto::Process& /*process*/) { return false; }

  static Bytes values_of(Rank rank) {
    proto::Writer values;
    for (int key = 0; key < keys; ++key) {
      proto::write_named_single(values, key == 0 ? "loss" : fmt::format("metric_{}", key),
                                proto::Reducer::mean, rank);
    }
    return std::move(values).finish();
  }

  [[nodiscard]] bool are_right(const Dict& means) const {
    return means.size() == keys && std::ranges::all_of(means, [&](const auto& item) {
             return item.second == Value((size_ - 1) / 2.0);
           });
  }

  template <class Condition>
  Time run_until(Condition condition) {
    Time end = cluster_.now();
    for (const Time limit = end + 60s; !condition();) {
      end = cluster_.step([&](const auto& event, Time now) {
        if (event.to == chief) return run_chief(event, now);
        event.to < first_rank_ ? run_relay(event, now) : run_worker(event, now);
      });
      check_results();
      if (end > limit) throw Error("the job is stuck");
    }
    return end;
  }

  void rest(Duration duration) {
    run_until([&, end = cluster_.now() + duration] { return cluster_.now() >= end; });
  }

  Time tell_all(Timer timer) {
    for (std::uint32_t id = first_rank_; id < processes_; ++id)
      cluster_.set_timer(id, cluster_.now(), timer);
    return cluster_.now();
  }

  Duration reduce() {
    const Time start = tell_all(reduces);
    acked_ = dead_ < 0 ? 0 : 1;
    return run_until([&] { return acked_ == size_; }) - start;
  }

  /// They are 50 ms apart, and the heartbeats of that time count too.
  Duration log_steps() {
    const int steps = std::clamp(400'000 / size_, 1, 100);
    const Duration before = cluster_.cpu_of(chief);
    for (int left = steps; left > 0; --left) {
      tell_all(logs);
      rest(50ms);
    }
    run_until([&] { return right_rows_ == 1 + steps; });
    return (cluster_.cpu_of(chief) - before) / steps;
  }

  void check_results() {
    const auto round = std::exchange(unchecked_, nullptr);
    if (!round) return;
    ++acked_;
    if (round->failure) {
      right_blames_ += round->failure->ranks == Ranks{dead_} ? 1 : 0;
    } else if (round->payload == right_reply_ ||
               are_right(proto::decode_value(round->payload).as<Dict>())) {
      right_reply_ = round->payload;
      ++right_results_;
    }
  }

  [[nodiscard]] int levels() const {
    int most = 0;
    for (const Relay& relay : relays_) {
      int above = 1;
      for (std::uint32_t id = relay.parent; id != chief; id = relays_[id - 1].parent) ++above;
      most = std::max(most, above);
    }
    return most;
  }

  void send_down(std::uint32_t from, core::Effects& effects) {
    for (auto& [peer, frame] : effects.sends) {
      const auto name = static_cast<std::uint32_t>(std::stoul(peer));
      cluster_.send(name % processes_, from, std::move(frame), name >= processes_);
    }
    effects.sends.clear();
    effects.events.clear();
  }

  void run_chief(const ModelledCluster::Event& event, Time now) {
    if (now >= next_tick_) {
      next_tick_ = now + core::tick;
      cluster_.set_timer(chief, next_tick_, ticks);
      chief_.advance(now);
    }
    if (!event.frame.empty()) chief_.receive(now, std::to_string(event.from), event.frame);
    chief_.combine_steps();
    core::Effects& effects = chief_.effects();
    for (; !effects.gathers.empty(); effects.gathers.pop_front())
      chief_.decide(effects.gathers.front(), core::combine(effects.gathers.front()));
    if (const auto update = chief_.take_update()) {
      chief_.confirm(now, update->ticket, update->ticket);
      for (const auto& row : update->rows)
        right_rows_ += row->ranks == size_ && are_right(row->metrics) ? 1 : 0;
      for (const core::AttemptHeader& header : update->attempts)
        is_death_found_ = !header.findings.empty() && header.findings[0].ranks == Ranks{dead_};
    }
    chief_.acknowledge_batches();
    chief_.bundle_sends();
    send_down(chief, effects);
  }

  void run_relay(const ModelledCluster::Event& event, Time now) {
    auto& [machine, parent, timer] = relays_[event.to - 1];
    if (!event.frame.empty() && event.from == parent) {
      machine.receive_from_above(now, event.frame);
    } else if (!event.frame.empty()) {
      // The connection to an earlier parent is closed.
      if (event.from >= first_rank_ ||
          (event.from != chief && relays_[event.from - 1].parent == event.to))
        machine.receive(now, std::to_string(event.from), event.frame);
    } else if (event.from != is_due) {
      if (event.from == starts) machine.connect(now, {}, false);
      machine.advance(now);
      cluster_.set_timer(event.to, now + core::tick, ticks);
    }
    if (const auto terms = machine.take_redirection()) {
      parent = static_cast<std::uint32_t>(std::stoul(terms->go_to));
      machine.connect(now, {}, false);
    }
    machine.send_what_is_due(now);
    if (timer <= now || machine.next_due() < timer)
      cluster_.set_timer(event.to, timer = machine.next_due(), is_due);
    for (Bytes& frame : std::exchange(machine.above(), {}))
      cluster_.send(parent, event.to, std::move(frame), false);
    send_down(event.to, machine.below());
  }

  void run_timer(Worker& worker, std::uint32_t id, Timer timer, Time now) {
    const auto rank = static_cast<Rank>(id - first_rank_);
    core::WorkerMachine& machine = worker.machine;
    if (timer == starts) machine.connect(now);
    if (timer == reduces) {
      worker.round = machine.start_round(
          now,
          {.call = {.kind = proto::CallKind::reduce}, .timeout = 1h, .payload = values_of(rank)});
      return;
    }
    if (timer == logs) {
      const Bytes values = values_of(rank);
      proto::Writer call;
      core::write_captured_call(call, {.step = worker.next_step++,
                                       .when = now,
                                       .commit = true,
                                       .phase = "train",
                                       .values = values.view()});
      machine.log(now, call.view(), 1);
    } else {
      cluster_.set_timer(id, now + (5 * core::tick), ticks);
    }
    machine.advance(now);
  }

  void run_worker(const ModelledCluster::Event& event, Time now) {
    const auto rank = static_cast<Rank>(event.to - first_rank_);
    if (rank == dead_) return;
    Worker& worker = workers_[rank];
    core::WorkerMachine& machine = worker.machine;
    if (event.frame.empty()) {
      run_timer(worker, event.to, static_cast<Timer>(event.from), now);
    } else if (event.is_on_lane == worker.is_on_lane) {
      machine.receive(now, event.frame);
    }
    if (machine.take_new_offer() && !std::exchange(worker.is_on_lane, true)) {
      machine.outbox().frames.clear();
      machine.connect(now, true);
    }
    if (machine.take_groups_request()) machine.tell_groups({});
    machine.answer_stack_request({.is_known = true, .text = "> train.py:1 in main"});
    if (worker.is_on_lane && machine.is_seated() && !std::exchange(worker.is_counted, true))
      ++on_lanes_;
    if (worker.round && worker.round->done) unchecked_ = std::exchange(worker.round, nullptr);
    for (Bytes& frame : machine.outbox().frames) {
      cluster_.send(1 + (rank / ranks_on_a_host_), event.to + (worker.is_on_lane ? processes_ : 0),
                    std::move(frame), worker.is_on_lane);
    }
    machine.outbox().frames.clear();
  }

  const Rank size_;
  const Rank ranks_on_a_host_;
  const std::uint32_t first_rank_;
  const std::uint32_t processes_;
  const Time began_ = Time() + 1s;
  ModelledCluster cluster_;
  core::ChiefMachine chief_{began_,
                            {},
                            {.chief_id = "chief", .accepts_key_sets = true},
                            {},
                            {is_out_of_sight, is_out_of_sight}};
  std::deque<Relay> relays_;
  std::deque<Worker> workers_;
  Time next_tick_{};
  Rank dead_ = -1;
  Rank on_lanes_ = 0;
  Rank acked_ = 0;
  Rank right_blames_ = 0;
  std::int64_t right_results_ = 0;
  std::shared_ptr<const core::Completion> unchecked_;
  Bytes right_reply_{"none yet"};
  int right_rows_ = 0;
  bool is_death_found_ = false;
};

}  // namespace
}  // namespace gatherd::bench

int main(int argc, char** argv) try {
  if (argc != 7) {
    throw gatherd::Error(
        "usage: simulated_tree RANKS RANKS_ON_A_HOST MESSAGE_NS LANE_NS LATENCY_NS SHARED_CORES");
  }
  const auto nanoseconds = [&](int at) { return std::chrono::nanoseconds(std::stoll(argv[at])); };
  const gatherd::bench::CostModel model{.per_message = nanoseconds(3),
                                        .per_lane_message = nanoseconds(4),
                                        .latency = nanoseconds(5),
                                        .cores = std::stoul(argv[6])};
  gatherd::bench::SimulatedTree tree(std::stoi(argv[1]), std::stoi(argv[2]), model);
  fmt::print("{}\n", gatherd::to_json(tree.run()));
} catch (const std::exception& error) {
  gatherd::os::warn(error.what());
  return 1;
}
