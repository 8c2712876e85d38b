#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "core/worker/worker_machine.h"
#include "net/locator.h"
#include "net/stack_fetcher.h"
#include "os/file.h"

namespace gatherd::net {

/// Where a link takes logged calls from. Its methods are called with the link's lock held.
class LogSource {
 public:
  LogSource() = default;
  LogSource(const LogSource&) = delete;
  LogSource& operator=(const LogSource&) = delete;
  virtual ~LogSource() = default;

  virtual void drain_into(core::Time now, core::WorkerMachine& machine) = 0;
  /// Calls that are not ready to be drained, as the GPU has yet to produce their values.
  virtual std::uint64_t calls_held_back() = 0;
  virtual void describe_activity(core::Time now, proto::Ping& ping) = 0;
};

/// What the language that a worker is used from adds to its link.
struct Host {
  std::optional<Placement> framework{};
  std::string installed_program{};
  /// If set, the ranks meet at this TCP address, where rank 0 starts the chief.
  std::string meeting_point{};
  /// Called about 20 times a second during every wait, with no lock held. Ends it by throwing.
  void (*check_interrupt)() = nullptr;
  /// The training thread's stack. Called on a thread of its own, and only when a viewer asks.
  std::function<std::string()> describe_stack{};
  std::shared_ptr<LogSource> log_source{};
};

/// Throws `InvalidArgument`, naming `what`, unless `seconds` is above 0.
proto::Milliseconds checked_timeout(std::string_view what, Seconds seconds);

/// Runs a worker's state machine on a socket and a thread. Any thread may call it. A caller sends
/// and receives on the socket itself, which saves a round two hops through the link's thread.
class Link {
 public:
  /// Returns once the chief has admitted the rank. The last owner closes it, unless that is a
  /// forked child.
  static std::shared_ptr<Link> open(const ConnectOptions& options, Host host);

  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  [[nodiscard]] const Placement& placement() const { return placement_; }
  [[nodiscard]] const std::string& dir() const { return dir_; }
  [[nodiscard]] bool in_forked_child() const;
  [[nodiscard]] bool closed() const { return closing_; }
  /// Throws if either of those is so.
  void require_usable() const;
  void check_interrupt() const;
  void warn(const std::string& text) const;

  /// Waits for the ack of the group's previous round, and then sends.
  std::shared_ptr<const core::Completion> start(proto::Contribution contribution);
  /// Returns the reply, or throws the round's error.
  Bytes wait(const core::Completion& round);
  bool is_done(const core::Completion& round);

  /// Has the link's thread drain the log source now.
  void hurry() const { doorbell_.ring(); }
  /// Throws `ChiefLost` if no chief is there to take logged calls.
  void require_chief();
  /// False if calls are still unsent at the deadline.
  bool flush();
  void set_config(Dict config);
  Bytes latest(std::string_view phase);

  /// `error` is empty for a clean close. Later calls return when the first has ended.
  void close(const std::string& error);
  /// What the chief said of itself, if this process started it.
  std::optional<proto::Welcome> own_chief();

 private:
  Link(const ConnectOptions& options, Host host);
  ~Link();

  using Lock = std::unique_lock<std::mutex>;

  void await_admission(core::Duration timeout);
  void run();
  void tick(Lock& lock);
  void search_for_chief(Lock& lock);
  void send_outbox();
  /// Sends and receives until the socket is empty, which must be so before anyone polls it.
  void pump();
  /// The same, but stops early if nobody polls and `condition` holds, which saves system calls.
  template <class Condition>
  void pump_until(Condition condition);
  void stop_thread();

  template <class Condition>
  void wait_until(Lock& lock, Condition condition);
  /// The same for a condition that a message brings about, which this thread then receives.
  template <class Condition>
  void receive_until(Lock& lock, Condition condition);
  /// Gives up after `heartbeat_timeout`, or sooner if the chief is known to be gone.
  template <class Condition>
  bool wait_for_chief(Lock& lock, core::Time since, Condition condition);

  const Host host_;
  const Placement placement_;
  const std::uint64_t fork_generation_;
  Locator locator_;
  std::string dir_;
  os::Doorbell doorbell_;
  /// Wakes a caller that waits on the socket when another thread has taken a message from it.
  os::Doorbell callers_doorbell_;

  std::mutex mutex_;
  std::condition_variable changed_;
  core::WorkerMachine machine_;
  std::unique_ptr<Dealer> dealer_;
  std::optional<Endpoint> endpoint_;
  core::Time dealer_made_;
  core::Time next_search_;
  core::Duration search_interval_;
  Search search_;
  StackFetcher stack_;
  /// Who polls the socket.
  bool caller_receives_ = false;
  bool thread_receives_ = false;
  std::exception_ptr set_up_error_;
  std::string last_search_error_;
  std::atomic<bool> closing_ = false;
  bool stopping_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace gatherd::net
