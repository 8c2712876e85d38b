#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "core/chief/shared/effects.h"
#include "os/file.h"

namespace gatherd::chief {

/// Reads the record and the log for remote viewers, on a thread that starts with the first of them.
class ExcerptService {
 public:
  /// `answered` is rung for each answer, and must outlive this.
  ExcerptService(std::string dir, const os::Doorbell& answered)
      : dir_(std::move(dir)), answered_(answered) {}
  ExcerptService(const ExcerptService&) = delete;
  ExcerptService& operator=(const ExcerptService&) = delete;
  ~ExcerptService();

  /// Ignores a query if many are waiting. Its viewer will ask again.
  void ask(const core::Peer& viewer, const proto::ExcerptQuery& query);
  std::vector<core::Effects::Send> take_answers();

  /// Tells viewers from now on that the run has ended. False if none has asked of late.
  bool announce_end();

 private:
  void run();

  std::string dir_;
  const os::Doorbell& answered_;
  std::atomic<bool> run_has_ended_ = false;
  std::optional<core::Time> last_asked_;
  std::mutex mutex_;
  std::condition_variable asked_;
  std::deque<std::pair<core::Peer, proto::ExcerptQuery>> queries_;
  std::vector<core::Effects::Send> answers_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace gatherd::chief
