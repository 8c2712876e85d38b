#pragma once

#include <memory>

#include "launch/chief_search.h"
#include "os/system.h"
#include "worker/log_source.h"
#include "worker/stack_fetcher.h"
#include "worker/vitals/vitals_keeper.h"

namespace gatherd::worker {

/// A worker's state machine on a connection, which it replaces when the chief moves or falls
/// silent. It has no thread and no lock, and never waits.
class Link {
 public:
  struct Options {
    proto::Hello hello{};
    std::size_t log_bytes = limits::worker_log_bytes;
    bool may_drop = true;
    /// These three may be empty.
    std::shared_ptr<LogSource> log_source{};
    std::shared_ptr<VitalsKeeper> vitals{};
    std::function<std::string()> describe_stack{};
    std::function<std::unique_ptr<transport::Connection>(const transport::Endpoint&)> connect =
        transport::connect;
    os::System system{};
  };

  explicit Link(Options options);

  core::WorkerMachine& machine() { return machine_; }

  /// Sends all that the machine has to say.
  void send();
  /// False if no frame has come.
  bool receive_one();
  /// What to poll once `receive_one` has returned false. It is -1 while there is no connection.
  [[nodiscard]] int descriptor() const { return connection_ ? connection_->descriptor() : -1; }
  void disconnect() { connection_.reset(); }

  /// Takes what was logged, and returns how many calls still wait for the GPU.
  std::uint64_t take_logged_calls();
  /// The work that falls due with time. The next is due after `rest`.
  void tick();
  [[nodiscard]] core::Duration rest(bool in_a_hurry) const;
  /// Says goodbye after what was logged. Calls that still wait for the GPU are counted as lost.
  void close(proto::Goodbye goodbye);

  /// Whether the owner should now look for the chief, and tell `found` what it saw.
  bool take_search_due();
  void found(const launch::Search& search);
  [[nodiscard]] const launch::Search& last_search() const { return search_; }

 private:
  void pass_on_vitals(core::Time now);

  Options options_;
  core::WorkerMachine machine_;
  StackFetcher stack_;
  /// When a survey's question went to the sampler.
  std::optional<core::Time> groups_asked_;
  std::unique_ptr<transport::Connection> connection_;
  std::optional<transport::Endpoint> endpoint_;
  core::Time connected_;
  launch::Search search_;
  core::Time next_search_;
  core::Duration search_interval_;
};

}  // namespace gatherd::worker
