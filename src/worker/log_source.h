#pragma once

#include "core/worker/worker_machine.h"
#include "transport/local/spool.h"
#include "worker/vitals/profile.h"

namespace gatherd::worker {

/// Where a link takes logged calls from. Only one thread at a time drains it.
class LogSource {
 public:
  LogSource() = default;
  LogSource(const LogSource&) = delete;
  LogSource& operator=(const LogSource&) = delete;
  virtual ~LogSource() = default;

  /// From now on calls also go into this spool, or into none if it is null. The result lives as
  /// long as this.
  virtual core::BatchWitness& spool_into(std::shared_ptr<transport::Spool> spool) = 0;
  virtual void drain_into(core::Time now, core::WorkerMachine& machine) = 0;
  /// Calls that are not ready to be drained, as the GPU has yet to produce their values.
  virtual std::uint64_t calls_held_back() = 0;
  virtual void describe_activity(core::Time now, proto::Ping& ping) = 0;
  /// Of the last call that had a step.
  virtual std::optional<std::int64_t> last_step() = 0;
  virtual OwnCalls own_calls() = 0;
};

}  // namespace gatherd::worker
