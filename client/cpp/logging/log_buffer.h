#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "client/cpp/logging/activity.h"
#include "client/cpp/logging/call_spool.h"
#include "client/cpp/logging/sections.h"
#include "client/cpp/logging/training_thread.h"
#include "core/calls/captured_call.h"
#include "gatherd/call_options.h"
#include "worker/log_source.h"

namespace gatherd::client {

/// Where training threads leave their calls of `log` for the runtime's thread. Its lock is never
/// held for more than a copy or a spool's growth, and once warm it allocates nothing.
class LogBuffer final : public worker::LogSource {
 public:
  enum class Receipt : std::uint8_t {
    taken,
    /// Enough has piled up that the runtime should not wait for its next tick.
    taken_drain_now,
    full,
    too_many_phases,
    /// The call before it committed its step. Only a `strict` buffer minds, and does not take it.
    late,
  };

  /// A `strict` buffer is also full when the runtime's queue is, so that nothing is ever dropped.
  explicit LogBuffer(bool strict) : strict_(strict) {}
  void make_strict() { strict_ = true; }

  /// `head` has no values. Those of a call that is taken may be swapped out of `values`.
  Receipt offer(const core::CapturedCall& head, CapturedValues& values, CallSite site);

  void note_collective(const proto::Call& call, CallSite site);
  void begin_section(core::Time now, std::string_view name, CallSite site);
  /// False for a name too many.
  bool end_section(core::Time now, std::string_view name, Section section);
  /// Returns the totals.
  proto::Losses note_loss(proto::Losses losses, std::string reason);

  core::BatchWitness& spool_into(std::shared_ptr<transport::Spool> spool) override {
    spool_.begin(std::move(spool));
    return spool_;
  }
  void drain_into(core::Time now, core::WorkerMachine& machine) override;
  std::uint64_t calls_held_back() override;
  void describe_activity(core::Time now, proto::Ping& ping) override;
  std::optional<std::int64_t> last_step() override;
  worker::OwnCalls own_calls() override;

 private:
  /// A call that waits for the GPU, or for an earlier one that does.
  struct Held {
    core::CapturedCall head;
    std::string phase;
    CapturedValues values;
    std::uint64_t number = 0;
  };

  Receipt check_step(const core::CapturedCall& head);
  void hold(const core::CapturedCall& head, CapturedValues& values);
  void release_ready();
  /// Returns it as it lies in `calls_`.
  std::string_view append(core::CapturedCall head, std::string_view values);

  std::atomic<bool> strict_;
  std::mutex mutex_;
  proto::Writer calls_;
  std::uint64_t call_count_ = 0;
  /// A ring, whose entries keep their memory.
  std::vector<Held> held_;
  std::size_t first_held_ = 0;
  std::size_t held_count_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t queued_bytes_ = 0;
  bool drain_requested_ = false;
  /// Each phase, and the step that its last call committed, or -1.
  std::vector<std::pair<std::string, std::int64_t>> phases_;

  core::StepRanges gaps_;
  Activity activity_;
  TrainingThread trainer_;
  Sections sections_;
  proto::Losses losses_;
  std::string last_loss_;
  CallSpool spool_;
  // These only keep their memory.
  proto::Writer resolved_;
  proto::Writer host_part_;

  /// Only the drainer uses it.
  proto::Writer drained_;
};

}  // namespace gatherd::client
