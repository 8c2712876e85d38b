#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "core/chief/shared/gathered_round.h"
#include "os/file.h"

namespace gatherd::chief {

/// The thread `gatherd-fold`. It combines, one after another, the rounds that would hold up the
/// chief's loop, and starts with the first of them.
class SideCombiner {
 public:
  using Combined = std::pair<core::GatheredRound, core::Outcome>;

  /// It rings `doorbell`, which must outlive it, after each round.
  explicit SideCombiner(const os::Doorbell& doorbell) : doorbell_(doorbell) {}
  SideCombiner(const SideCombiner&) = delete;
  SideCombiner& operator=(const SideCombiner&) = delete;
  ~SideCombiner();

  static bool is_worthwhile(const core::GatheredRound& round);
  void add(core::GatheredRound round);
  /// The rounds have no payloads any more.
  std::vector<Combined> take_combined();

 private:
  void run();

  const os::Doorbell& doorbell_;
  /// How many were added and not taken. Only the owner's thread uses it.
  std::size_t outstanding_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<core::GatheredRound> waiting_;
  std::vector<Combined> combined_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace gatherd::chief
