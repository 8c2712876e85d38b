#pragma once

#include <atomic>
#include <memory>

#include "worker/link_thread.h"

namespace gatherd::worker {

/// What is left of a rank's worker once it has closed.
struct Departure {
  std::string dir;
  proto::Hello hello;
  bool has_failed;
  /// A chief has answered its goodbye.
  bool was_confirmed;
  std::uint64_t dropped_calls;
  bool may_lack_last_calls;
  bool is_at_a_prompt;
  std::function<proto::Stack()> describe_stack;
};

/// What the language that a worker is used from adds to its runtime.
struct LanguageHooks {
  std::optional<launch::Placement> framework{};
  std::string installed_program{};
  /// If set, the ranks meet at this TCP address, where rank 0 starts the chief.
  std::string meeting_point{};
  /// Called about 20 times a second during every wait, with no lock held. Ends it by throwing.
  void (*check_interrupt)() = nullptr;
  /// The training thread's stack. Called on a thread of its own, and only when the chief asks.
  std::function<proto::Stack()> describe_stack{};
  /// Where it is. Called several times a second, on one thread that does nothing else.
  std::function<Glance()> glance{};
  std::shared_ptr<LogSource> log_source{};
  /// If set, it joins as a guest of this name, and not as a rank.
  std::optional<std::string> guest{};
  /// As in a notebook, where the process's end says nothing of a job that it has run.
  bool is_at_a_prompt = false;
  void (*note_close)(const Departure&) = nullptr;
  /// For `proto::Hello::program`.
  Dict program{};
  /// `open` then returns at once, and the rank is admitted while the program goes on.
  bool connects_in_background = false;
};

/// For a signal that is about to end the process. It takes a quarter of a second at most.
proto::Goodbye goodbye_for_signal(int signal, const std::function<proto::Stack()>& describe_stack);

/// Throws `InvalidArgument`, naming `what`, unless `seconds` is above 0.
proto::Milliseconds checked_timeout(std::string_view what, Seconds seconds);

/// What a rank can ask of its chief, as calls that wait. Any thread may call it.
class Runtime {
 public:
  /// Returns once the chief has admitted the rank. The last owner closes it, unless that is a
  /// forked child.
  static std::shared_ptr<Runtime> open(const ConnectOptions& options, const LanguageHooks& hooks);

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// Throws `Timeout`, after which the rank may yet be admitted, or what keeps it out for good.
  /// Unless it `is_quiet`, it warns while it waits.
  proto::Welcome await_admission(core::Duration timeout, bool is_quiet);

  [[nodiscard]] const launch::Placement& placement() const { return placement_; }
  /// If only the chief knows it, it is empty until `await_admission` has returned.
  [[nodiscard]] const std::string& dir() const { return dir_; }
  [[nodiscard]] bool in_forked_child() const;
  [[nodiscard]] bool closed() const { return closing_; }
  /// Throws if either of those is so.
  void require_usable() const;
  void check_interrupt() const;
  void warn(const std::string& text) const;

  /// Waits for the ack of the group's previous round, and then sends.
  std::shared_ptr<const core::Completion> start(proto::Contribution&& contribution);
  /// Returns the reply, or throws the round's error.
  Bytes wait(const core::Completion& round);
  bool is_done(const core::Completion& round);

  /// Has the link's thread drain the log source now.
  void hurry() const { thread_.tick_now(); }
  /// Throws `ChiefLost` if no chief is there to receive logged calls.
  void require_chief();
  /// False if calls are still unsent at the deadline.
  bool flush();
  void set_config(Dict config);
  void forbid_dropping();
  Bytes latest(std::string_view phase);

  /// `goodbye.error` is empty for a clean close. Later calls return when the first has ended.
  void close(proto::Goodbye goodbye);
  /// The same for a process that this signal is about to end. It takes a second or two at most.
  void close_for_signal(int signal);
  /// The program has ended, and only the C library will know with which status. This hands the
  /// chief all that it would need if no `close` came.
  void begin_exit();
  /// Null for a guest.
  [[nodiscard]] VitalsKeeper* vitals() const { return vitals_.get(); }
  /// What the chief said of itself, if this process started it and must outlive it.
  std::optional<proto::Welcome> own_chief();

 private:
  Runtime(const ConnectOptions& options, const LanguageHooks& hooks);
  ~Runtime();

  using Lock = SharedLink::Lock;

  /// Gives up after `heartbeat_timeout`, or sooner if the chief is known to be gone.
  template <class Condition>
  bool wait_for_chief(Lock& lock, core::Stopwatch waited, Condition condition);
  void wait_for_gpu(Lock& lock, core::Duration longest);
  void tell_last_place(Lock& lock, bool is_for_signal = false);
  void say_goodbye(Lock& lock, proto::Goodbye goodbye);
  void stop();

  void (*const check_interrupt_)();
  const std::function<proto::Stack()> describe_stack_;
  void (*const note_close_)(const Departure&);
  const bool is_at_a_prompt_;
  const launch::Placement placement_;
  const std::uint64_t fork_generation_;
  launch::Locator locator_;
  std::string dir_ = locator_.dir();
  const std::shared_ptr<VitalsKeeper> vitals_;
  SharedLink shared_;
  /// This and `stopped_` need the link's lock.
  core::WorkerMachine& machine_;
  bool stopped_ = false;
  bool has_told_last_place_ = false;
  /// How the message began of the last round that failed for want of other ranks.
  std::string peers_failure_;
  std::atomic<bool> closing_ = false;
  LinkThread thread_;
};

}  // namespace gatherd::worker
