#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "client/cpp/logging/log_buffer.h"
#include "core/calls/rate_clock.h"
#include "gatherd/timer.h"
#include "gatherd/value.h"
#include "worker/runtime.h"

namespace gatherd::client {

struct Members {
  proto::GroupSpec spec;
  proto::GroupId id = proto::whole_job;
  /// Listed even when the spec leaves them out.
  Ranks ranks;
};

/// What stands behind a `Worker` in either language. Thread-safe.
class Session {
 public:
  static std::shared_ptr<Session> connect(const ConnectOptions& options,
                                          worker::LanguageHooks hooks);

  Session(const ConnectOptions& options, worker::LanguageHooks hooks);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() = default;

  [[nodiscard]] worker::Runtime& runtime() const { return *runtime_; }
  [[nodiscard]] Rank rank() const { return runtime_->placement().rank; }
  [[nodiscard]] std::int32_t world_size() const { return runtime_->placement().world_size; }
  [[nodiscard]] bool strict() const { return strict_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }
  /// For a program whose own `connect` gets a session that was opened for it, with the defaults.
  void set_options(Seconds timeout, bool strict);
  LogBuffer& log_buffer() { return *log_buffer_; }

  /// Throws for arguments that no call could have. False if the values are not even to be read,
  /// as this worker is closed or the parent process's.
  bool begin_log(std::int64_t step, const LogOptions& options);
  /// For the `Error` being handled: counts its values as skipped, or rethrows it if strict.
  void skip_values(const Error& error, std::uint64_t count = 1);
  void finish_log(Capture& capture, std::int64_t step, const LogOptions& options, CallSite site);

  /// A section that a device cannot time is skipped, as a value is.
  Section begin_section(std::string_view name, const TimerOptions& options, CallSite site);
  void end_section(std::string_view name, Section section) noexcept;
  /// Counts it as a skipped value, or throws if strict.
  void skip_timer(std::string_view name, std::string_view reason);

  using CollectiveEntry = worker::ReportedCollectives::Entry;
  /// For one of the job's own collectives. A null `group` is the whole job.
  CollectiveEntry enter_collective(std::string_view name,
                                   const std::shared_ptr<const Members>& group,
                                   std::optional<std::int64_t> size);
  void leave_collective(CollectiveEntry entry, bool has_failed);

  /// The keys in `too_large` are left out, as their values were not worth converting.
  void add_config(const Dict& additions, const std::vector<std::string_view>& too_large = {});

  std::optional<Value> latest(std::string_view phase);

  [[nodiscard]] std::shared_ptr<const Members> everyone() const { return everyone_; }
  [[nodiscard]] std::shared_ptr<const Members> group(Ranks ranks, const std::string& name) const;
  std::shared_ptr<const Members> local_group(std::optional<Seconds> timeout, CallSite site);

  /// Notes that the group is in a call. Throws if it already is.
  void claim(const Members& group);
  void release(proto::GroupId group);

  /// Gives the rates among a `reduce`'s values their seconds. Each group has clocks of its own.
  Bytes with_timed_rates(std::string_view values, proto::GroupId group, std::string_view phase,
                         core::Time when);

  /// Throws `Timeout`, saying what was `awaited`, once `timeout` has passed.
  [[nodiscard]] KeepWaiting wait_at_most(Seconds timeout, const char* awaited) const;

 private:
  void lose(proto::Losses losses, std::string_view why);
  void wait_for_room(const core::CapturedCall& head, CapturedValues& values, CallSite site);
  void act_on_receipt(LogBuffer::Receipt receipt, const core::CapturedCall& head);

  std::atomic<bool> strict_;
  std::atomic<Seconds> timeout_;
  const std::shared_ptr<LogBuffer> log_buffer_;
  const std::shared_ptr<worker::Runtime> runtime_;
  const std::shared_ptr<const Members> everyone_;
  std::atomic<bool> warned_of_fork_ = false;

  std::mutex mutex_;
  std::vector<proto::GroupId> claimed_;
  std::map<proto::GroupId, core::RateClock> rates_;
  std::shared_ptr<const Members> local_group_;
  std::set<std::string> warned_of_;
  core::Time next_loss_summary_{};

  std::mutex config_mutex_;
  Dict config_;
};

}  // namespace gatherd::client
