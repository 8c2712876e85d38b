#pragma once

#include <functional>
#include <map>
#include <optional>

#include "core/worker/log_queue.h"
#include "core/worker/round_client.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// A whole worker but for its socket, clock and thread. Not thread-safe.
///
/// The owner calls `connect` for each new socket, feeds it frames, calls `advance` after each
/// `rest`, and after each call empties `outbox()`.
class WorkerMachine {
 public:
  struct Options {
    proto::Hello hello{};
    std::size_t log_bytes = limits::worker_log_bytes;
    bool may_drop = true;
    ProcessProbe has_ended{};
    /// Fills in the last call, and adds losses that happened before calls got here.
    std::function<void(Time, proto::Ping&)> describe_activity{};
    /// May be empty.
    std::function<proto::Vitals(Time)> vitals{};
  };

  WorkerMachine(Time now, Options options);
  WorkerMachine(const WorkerMachine&) = delete;
  WorkerMachine& operator=(const WorkerMachine&) = delete;
  ~WorkerMachine() = default;

  void connect(Time now, bool is_lane = false);
  void receive(Time now, const Bytes& frame);
  void advance(Time now);
  /// The transport was turned away.
  void refuse(Time now, std::string reason);
  Outbox& outbox() { return out_; }

  /// True once after a `welcome()` that offers a lane.
  bool take_new_offer() { return std::exchange(has_new_offer_, false); }
  void set_witness(BatchWitness* witness) { log_.set_witness(witness); }

  /// Takes `count` captured calls.
  void log(Time now, std::string_view calls, std::uint64_t count);
  /// Counts calls as lost, and warns at most once a minute.
  void note_drop(Time now, std::uint64_t calls, std::string_view why);
  /// Calls for these steps were dropped before they got here.
  void note_gaps(const StepRanges& steps) { log_.note_gaps(steps); }
  /// The group must have no round outstanding.
  std::shared_ptr<const Completion> start_round(Time now, proto::Contribution&& contribution);
  /// Uses up the group's round after those that are outstanding, with `contribution.problem`.
  void fail_next_round(Time now, proto::Contribution contribution);
  /// It is sent at the next `advance`, and again on each new connection.
  void set_config(Dict config);
  /// Says goodbye once the chief holds all that was logged.
  void close(Time now, proto::Goodbye goodbye);
  /// The program has ended. Unless `close` tells how within some seconds, it closes cleanly.
  void begin_exit(Time now);
  /// Ends a `close` that takes too long, and warns of what is lost.
  void abandon(Time now);

  /// The survey that waits for this rank's stack, if any.
  [[nodiscard]] std::optional<std::uint64_t> stack_request() const { return stack_request_; }
  void answer_stack_request(proto::Stack stack);
  /// True once for each survey, which also wants `tell_groups`.
  bool take_groups_request() { return std::exchange(groups_request_, false); }
  /// They go with the next heartbeat, which is due at once.
  void tell_groups(proto::JobGroups groups);
  std::optional<proto::FiguresRequest> take_figures_request() {
    return std::exchange(figures_request_, {});
  }
  [[nodiscard]] const std::optional<proto::EndOrder>& end_order() const { return end_order_; }
  void hurry_heartbeat() { next_ping_ = {}; }

  /// Whether the chief's next message should be answered at once, even if no caller waits for it.
  [[nodiscard]] bool expects_answer() const {
    return !seated_ || batch_in_flight_ || goodbye_ || rounds_.any_transfer();
  }
  /// How long `advance` may wait: longest for a rank that has not logged of late.
  [[nodiscard]] Duration rest(Time now) const;

  [[nodiscard]] const proto::Hello& hello() const { return options_.hello; }
  /// Empty until the first admission.
  [[nodiscard]] const std::optional<proto::Welcome>& welcome() const { return welcome_; }
  [[nodiscard]] bool is_seated() const { return seated_; }
  [[nodiscard]] const std::optional<std::string>& refusal() const { return refusal_; }
  [[nodiscard]] const std::optional<proto::Farewell>& farewell() const { return farewell_; }
  [[nodiscard]] std::optional<Time> chief_lost_since() const { return lost_since_; }
  [[nodiscard]] proto::Failure chief_lost() const;
  [[nodiscard]] Duration silence(Time now) const { return now - last_heard_; }
  /// Since the chief or a relay was heard, or the connection was made.
  [[nodiscard]] Duration silence_of_the_way(Time now) const { return now - way_last_heard_; }
  /// What a relay has last told, if the way is by one.
  [[nodiscard]] const std::optional<proto::RelayTerms>& relay() const { return relay_; }
  void forget_relay() { relay_.reset(); }
  [[nodiscard]] Duration heartbeat_timeout() const;
  [[nodiscard]] const LogQueue& log_queue() const { return log_; }
  [[nodiscard]] LogQueue& log_queue() { return log_; }
  [[nodiscard]] const RoundClient& rounds() const { return rounds_; }
  [[nodiscard]] std::uint64_t dropped_calls() const { return dropped_calls_; }
  /// An encoded dict, or nothing.
  [[nodiscard]] Bytes latest(std::string_view phase) const;

 private:
  void handle(Time now, const proto::Welcome& welcome);
  void handle(Time now, const proto::Ack& ack);
  void handle(Time now, const proto::UnknownKeys& unknown);
  void handle(Time now, const proto::Farewell& farewell);
  void introduce(Time now);
  void watch_chief(Time now);
  void lose_chief(Time now, std::string_view how);
  void send_what_is_due(Time now);
  void start_failed_calls(Time now);
  void send_ping(Time now);
  void send_goodbye(Time now);
  void notice_pause(Time now);

  Options options_;
  Outbox out_;
  LogQueue log_;
  RoundClient rounds_{out_};
  PauseDetector pauses_;
  std::optional<proto::Welcome> welcome_;
  std::optional<std::string> refusal_;
  std::optional<proto::Goodbye> goodbye_;
  Time closing_since_{};
  std::optional<proto::Farewell> farewell_;
  std::optional<std::uint64_t> stack_request_;
  bool groups_request_ = false;
  std::optional<proto::FiguresRequest> figures_request_;
  std::optional<proto::EndOrder> end_order_;
  std::optional<proto::JobGroups> groups_;
  std::optional<Time> exiting_since_;
  /// When the process started, by this clock.
  Time started_;
  /// Whether the chief knows the present connection.
  bool seated_ = false;
  bool has_new_offer_ = false;
  bool batch_in_flight_ = false;
  bool goodbye_sent_ = false;
  std::optional<proto::Config> config_;
  bool config_sent_ = false;
  /// Calls that were interrupted while they waited for their turn.
  std::vector<proto::Contribution> failed_calls_;
  Retry batch_retry_;
  Time last_heard_;
  Time way_last_heard_;
  std::optional<proto::RelayTerms> relay_;
  Time next_hello_ = Time::max();
  Time next_ping_{};
  std::optional<Time> last_logged_;
  std::optional<Time> lost_since_;
  std::string loss_;
  std::uint64_t dropped_calls_ = 0;
  std::string last_drop_;
  Time next_drop_warning_{};
  std::map<std::string, Bytes, std::less<>> latest_;
};

}  // namespace gatherd::core
