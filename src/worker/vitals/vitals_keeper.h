#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>

#include "worker/log_source.h"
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

  explicit VitalsKeeper(Options options) : options_(std::move(options)) {}

  ReportedCollectives& reported() { return reported_; }

  // For the link.
  [[nodiscard]] proto::Vitals vitals(core::Time now) const;
  /// True once whenever its memory has grown so much that the next heartbeat may be too late.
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
  ReportedCollectives reported_;
  std::atomic<std::uint64_t> waits_begun_ = 0;
  std::atomic<std::uint64_t> waits_ended_ = 0;
  std::atomic<bool> has_news_ = false;

  mutable std::mutex mutex_;
  std::condition_variable answered_;
  proto::Vitals vitals_;
  core::Time last_progress_;
  Step step_;
  std::uint64_t resident_told_ = 0;
  std::uint64_t questions_ = 0;
  std::uint64_t answers_ = 0;
  proto::JobGroups recorded_;
};

}  // namespace gatherd::worker
