#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <span>

#include "os/process.h"
#include "worker/log_source.h"
#include "worker/vitals/gpu_gauge.h"
#include "worker/vitals/reported_collectives.h"

namespace gatherd::worker {

/// One rank's vitals, between the process's sampler, which may be stuck, and the rank's link,
/// which never waits for it. Thread-safe.
class VitalsKeeper {
 public:
  struct Options {
    Rank rank = 0;
    std::int32_t world_size = 1;
    /// False if PyTorch numbers the ranks otherwise.
    bool trusts_recorders = true;
    /// May be null.
    std::shared_ptr<LogSource> log_source{};
    /// May be empty, and may wait without end for an interpreter's lock.
    std::function<Glance()> glance{};
  };

  /// What the chief wants to know of the machine.
  struct MachineQuestion {
    std::string dir;
    /// Empty if it only wants the GPU watched.
    std::optional<proto::FiguresRequest> request{};
  };

  /// Counts its own life as a wait in one of gatherd's rounds. `keeper` may be null.
  class Waiting {
   public:
    explicit Waiting(VitalsKeeper* keeper) : keeper_(keeper) {
      if (keeper_ != nullptr) ++keeper_->waits_begun_;
    }
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting() {
      if (keeper_ != nullptr) ++keeper_->waits_ended_;
    }

   private:
    VitalsKeeper* keeper_;
  };

  /// On the training thread.
  explicit VitalsKeeper(Options options) : options_(std::move(options)) {}

  ReportedCollectives& reported() { return reported_; }

  // For the link.
  proto::Vitals take_vitals(core::Time now);
  /// The next vitals have all the time that has not been told, as the rank is about to leave.
  void hurry_report();
  void ask_of_machine(MachineQuestion question);
  std::optional<proto::Figures> take_figures();
  /// True once whenever its memory has grown so much, or its GPU has failed, so that the next
  /// heartbeat may be too late.
  bool take_news() { return has_news_.exchange(false); }
  void ask_for_groups();
  /// Whether the sampler has answered.
  bool await_groups(core::Duration longest);
  /// Those that the job reports, and the recorders' if the sampler has answered.
  [[nodiscard]] proto::JobGroups groups(core::Time now) const;

  // For the sampler.
  [[nodiscard]] std::optional<std::int64_t> step() const {
    return options_.log_source ? options_.log_source->last_step() : std::nullopt;
  }
  void note_sample(core::Time now, std::optional<std::int64_t> step, Motion recorded);
  /// May wait without end.
  void glance();
  [[nodiscard]] pid_t training_thread() const { return thread_.id(); }
  void note_effort(core::Time now, const os::Family::Usage& family);
  /// Empty unless the chief watches machines. A request is in it only once.
  std::optional<MachineQuestion> take_machine_question();
  [[nodiscard]] const GpuGauge::Assignment& assignment() const { return assignment_; }
  void note_gpu(core::Time now, GpuGauge::Health health);
  /// `gpu` has the rank's figures from the third on.
  void answer_with_figures(std::span<const double> gpu, std::vector<double> of_host);
  void note_memory(const proto::Memory& memory);
  void note_trouble(proto::RecorderTrouble trouble);
  /// The number of the question that is open, if any.
  [[nodiscard]] std::optional<std::uint64_t> question() const;
  void answer(std::uint64_t question, proto::JobGroups recorded);

 private:
  /// The samples since the step last changed.
  struct Step {
    int samples = 0;
    int waiting = 0;
    std::uint64_t first_progress = 0;
  };

  [[nodiscard]] bool fits_this_rank(const proto::JobGroup& group) const;

  const Options options_;
  const os::ThreadGauge thread_;
  const GpuGauge::Assignment assignment_ = GpuGauge::Assignment::from_variables();
  ReportedCollectives reported_;
  std::atomic<std::uint64_t> waits_begun_ = 0;
  std::atomic<std::uint64_t> waits_ended_ = 0;
  std::atomic<bool> has_news_ = false;

  mutable std::mutex mutex_;
  std::condition_variable answered_;
  proto::Vitals vitals_;
  core::Time last_progress_;
  core::Time stepped_at_;
  Step step_;
  std::uint64_t resident_told_ = 0;
  std::uint64_t questions_ = 0;
  std::uint64_t answers_ = 0;
  proto::JobGroups recorded_;
  Profile profile_{os::now()};
  bool waits_for_peers_ = false;
  core::Time next_report_;
  GpuGauge::Health gpu_;
  core::Time gpu_failed_at_;
  std::optional<MachineQuestion> machine_question_;
  std::optional<proto::Figures> figures_;
  /// The CPU time of the process and its children: now, and when figures were last made.
  using CpuReading = std::pair<core::Time, double>;
  std::optional<CpuReading> cpu_;
  std::optional<CpuReading> cpu_told_;
};

}  // namespace gatherd::worker
