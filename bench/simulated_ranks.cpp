// The chief's state machine under the frames of many ranks, with no socket, worker or disk.
// Prints as JSON how many seconds the chief took for each kind of work, and the peak memory.
#include <fmt/format.h>

#include "base/json.h"
#include "core/chief/chief_machine.h"
#include "core/chief/rounds/combine.h"
#include "os/file.h"
#include "os/process.h"
#include "proto/log_batch.h"

namespace gatherd::bench {
namespace {

constexpr Rank ranks_on_a_host = 8;
constexpr std::int64_t steps = 3;

class SimulatedRanks {
 public:
  SimulatedRanks(Rank size, int keys) : size_(size), names_{"train", "loss"} {
    for (int key = 1; key < keys; ++key) names_.push_back(fmt::format("layers.{}/norm", key));
  }

  Dict run() {
    Dict seconds;
    seconds.append("joining", from_each([&](Rank rank) { return hello(rank); }));
    seconds.append("`reduce`", from_each([&](Rank rank) { return reduce(rank); }));
    seconds.append("heartbeats", from_each([](Rank /*rank*/) {
                     return proto::encode(proto::Ping{.rounds_done = {{proto::whole_job, 1}}});
                   }));
    double logging = 0;
    for (std::int64_t step = 0; step < steps; ++step)
      logging += from_each([&](Rank rank) { return batch(rank, step); });
    seconds.append("`log`", logging / steps);
    seconds.append("`local_group`", from_each([](Rank rank) {
                     const proto::GroupSpec alone{.ranks = {rank}};
                     return contribution(alone, 0, proto::CallKind::local_group, {});
                   }));
    // The last rank to fail is in a round that the others have left.
    take(size_ - 1, contribution({}, 1, proto::CallKind::barrier, {}));
    seconds.append("`status`", ask_for_status());
    seconds.append("failing", from_each([](Rank /*rank*/) {
                     return proto::encode(proto::Goodbye{.error = "ValueError"});
                   }));
    if (right_rows_ != steps + 1) throw Error(fmt::format("only {} rows are right", right_rows_));
    return seconds;
  }

 private:
  [[nodiscard]] Bytes hello(Rank rank) const {
    return proto::encode(
        proto::Hello{.rank = rank,
                     .world_size = size_,
                     .incarnation = std::to_string(rank),
                     .process = {fmt::format("node{}", rank / ranks_on_a_host), rank + 1},
                     .tells_passes = true});
  }

  static Bytes contribution(const proto::GroupSpec& group, std::uint64_t round,
                            proto::CallKind kind, std::string_view payload) {
    proto::Call call{.kind = kind};
    if (kind == proto::CallKind::reduce) call = {.kind = kind, .step = 0, .phase = "val"};
    return proto::encode_contribution({.id = {0, group.id(), round},
                                       .group = group,
                                       .call = call,
                                       .timeout = std::chrono::hours(1)},
                                      {payload});
  }

  [[nodiscard]] Bytes reduce(Rank rank) const {
    proto::Writer values;
    for (std::size_t name = 1; name < std::min<std::size_t>(names_.size(), 21); ++name)
      proto::write_named_single(values, names_[name], proto::Reducer::mean, rank);
    return contribution({}, 0, proto::CallKind::reduce, values.view());
  }

  [[nodiscard]] Bytes batch(Rank rank, std::int64_t step) const {
    proto::Writer names;
    proto::write_log_names(names, {names_.begin(), names_.end()});
    proto::Writer calls;
    const std::size_t start = proto::begin_logged_call(calls, {.step = step});
    for (std::size_t name = 1; name < names_.size(); ++name) {
      calls.count(name);
      proto::write_single(calls, proto::Reducer::mean, rank);
    }
    proto::end_logged_call(calls, start);
    const auto round = static_cast<std::uint64_t>(step);
    return proto::encode_log_frame({0, proto::log_group, round}, round, names.view(), calls.view());
  }

  template <class Frame>
  double from_each(Frame frame) {
    spent_ = {};
    for (Rank rank = 0; rank < size_; ++rank) take(rank, frame(rank));
    return core::Seconds(spent_).count();
  }

  double ask_for_status() {
    spent_ = {};
    take(size_, proto::encode(proto::StatusQuery{}));
    if (last_sent_.size() > limits::frame_bytes || !proto::holds<proto::Report>(last_sent_))
      throw Error("the status does not fit in a frame");
    return core::Seconds(spent_).count();
  }

  /// One turn of the chief's loop.
  void take(Rank rank, const Bytes& frame) {
    const core::Time start = os::now();
    chief_.receive(now_, std::to_string(rank), frame);
    chief_.combine_steps();
    core::Effects& effects = chief_.effects();
    for (; !effects.gathers.empty(); effects.gathers.pop_front())
      chief_.decide(effects.gathers.front(), core::combine(effects.gathers.front()));
    const auto update = chief_.take_update();
    if (update && !update->rows.empty()) chief_.confirm(now_, update->ticket, update->ticket);
    chief_.acknowledge_batches();
    if (!effects.sends.empty()) last_sent_ = effects.sends.back().frame;
    effects.sends.clear();
    effects.events.clear();
    spent_ += os::now() - start;
    if (update)
      right_rows_ +=
          std::ranges::count_if(update->rows, [&](const auto& row) { return is_right(*row); });
  }

  [[nodiscard]] bool is_right(const Row& row) const {
    const auto is_mean = [&](const auto& item) { return item.second == Value((size_ - 1) / 2.0); };
    return row.ranks == size_ && (row.source != "log" || row.metrics.size() == names_.size() - 1) &&
           std::ranges::all_of(row.metrics, is_mean);
  }

  static bool is_out_of_sight(const proto::Process& /*process*/) { return false; }

  Rank size_;
  std::vector<std::string> names_;
  core::Time now_ = core::Time() + std::chrono::hours(1);
  core::ChiefMachine chief_{now_, {}, {}, {}, {is_out_of_sight, is_out_of_sight}};
  core::Duration spent_{};
  Bytes last_sent_;
  std::int64_t right_rows_ = 0;
};

}  // namespace
}  // namespace gatherd::bench

int main(int argc, char** argv) try {
  if (argc != 3) throw gatherd::Error("usage: simulated_ranks RANKS KEYS");
  gatherd::Dict figures =
      gatherd::bench::SimulatedRanks(std::stoi(argv[1]), std::stoi(argv[2])).run();
  // Not `getrusage`, whose peak starts at the size of the parent process.
  const std::string status = gatherd::os::read_file("/proc/self/status", 1U << 16U).value_or("");
  figures.append("peak MiB", std::stod(status.substr(status.find("VmHWM:") + 6)) / 1024);
  fmt::print("{}\n", gatherd::to_json(figures));
} catch (const std::exception& error) {
  gatherd::os::warn(error.what());
  return 1;
}
