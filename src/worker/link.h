#pragma once

#include <memory>

#include "launch/chief_search.h"
#include "os/system.h"
#include "transport/lane.h"
#include "worker/log_source.h"
#include "worker/stack_fetcher.h"
#include "worker/vitals/vitals_keeper.h"

namespace gatherd::worker {

/// A worker's state machine on a connection, which it replaces when the chief moves or falls
/// silent, or offers a lane. It has no thread and no lock, and waits only to end the process.
class Link {
 public:
  struct Options {
    proto::Hello hello{};
    std::size_t log_bytes = limits::worker_log_bytes;
    bool may_drop = true;
    /// These three may be empty.
    std::shared_ptr<LogSource> log_source{};
    std::shared_ptr<VitalsKeeper> vitals{};
    std::function<proto::Stack()> describe_stack{};
    std::function<std::unique_ptr<transport::Connection>(const transport::Endpoint&)> connect =
        transport::connect;
    std::function<std::shared_ptr<transport::Lane>(const std::string&, const transport::Endpoint&)>
        open_lane = transport::open_lane;
    os::System system{};
  };

  explicit Link(Options options);

  core::WorkerMachine& machine() { return machine_; }

  /// Sends all that the machine has to say.
  void send();
  /// False if no frame has come.
  bool receive_one();
  /// What to poll once `receive_one` has returned false. It is -1 while there is no connection, and
  /// empty if there is something to do first.
  std::optional<int> prepare_to_sleep();
  /// Whether the chief's next frame should be answered at once, even if no caller waits for it.
  [[nodiscard]] bool expects_answer() const {
    return machine_.expects_answer() || (lane_ && lane_->is_mid_frame());
  }
  /// Null unless the connection is one.
  [[nodiscard]] const std::shared_ptr<transport::Lane>& lane() const { return lane_; }
  /// Whether it has been admitted, and is not on its way into a lane.
  [[nodiscard]] bool has_settled() const {
    return machine_.welcome() && (!lane_ || machine_.is_seated() || machine_.chief_lost_since());
  }
  void disconnect() { use(nullptr, nullptr); }

  /// Takes what was logged, and returns how many calls still wait for the GPU.
  std::uint64_t take_logged_calls();
  /// The work that falls due with time. The next is due after `rest`.
  void tick();
  [[nodiscard]] core::Duration rest(bool in_a_hurry) const;
  /// Says goodbye after what was logged. Calls that still wait for the GPU are counted as lost.
  void close(proto::Goodbye goodbye);

  /// Whether the owner should now look for the chief, and tell `found` what it saw.
  bool take_search_due();
  /// For that search.
  std::optional<launch::Setback> take_setback() { return std::exchange(setback_, {}); }
  void found(const launch::Search& search);
  [[nodiscard]] const launch::Search& last_search() const { return search_; }

 private:
  void pass_on_vitals(core::Time now);
  [[noreturn]] void end_process(const proto::EndOrder& order);
  void use(std::shared_ptr<transport::Connection> connection,
           std::shared_ptr<transport::Lane> lane);
  void connect(const transport::Endpoint& endpoint);
  void watch_relay(core::Time now);
  void enter_lane();
  /// Returns whether it had ended.
  bool leave_ended_lane();

  Options options_;
  core::WorkerMachine machine_;
  StackFetcher stack_;
  /// When a survey's question went to the sampler.
  std::optional<core::Time> groups_asked_;
  std::shared_ptr<transport::Connection> connection_;
  std::shared_ptr<transport::Lane> lane_;
  /// After a lane of this offer has failed, no other is tried until then.
  std::pair<std::string, core::Time> shunned_;
  std::optional<transport::Endpoint> endpoint_;
  core::Time connected_;
  launch::Search search_;
  std::optional<launch::Setback> setback_;
  /// The way by a relay has failed, and none has admitted it since.
  bool has_lost_its_way_ = false;
  core::Time next_setback_{};
  core::Time next_search_;
  core::Duration search_interval_;
};

}  // namespace gatherd::worker
