#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "record/writing/live_curves.h"
#include "record/writing/usage_files.h"

namespace gatherd::record {

/// Writes a run directory on a thread of its own, so that a slow disk delays no heartbeat.
class RecordWriter {
 public:
  /// The functions are also called from that thread.
  struct Options {
    LiveCurves::Options curves;
    /// May be empty.
    std::function<void(const Row&)> on_row;
  };

  RecordWriter(const std::string& dir, Options options);
  RecordWriter(const RecordWriter&) = delete;
  RecordWriter& operator=(const RecordWriter&) = delete;
  ~RecordWriter() { close(); }

  /// What earlier chiefs left.
  [[nodiscard]] const core::RunHistory& inherited() const { return inherited_; }

  void submit(core::RecordUpdate update);

  /// The last update that was tried, and the last up to which all are in the files.
  [[nodiscard]] core::Ticket handled() const { return handled_; }
  [[nodiscard]] core::Ticket written() const { return written_; }
  /// As of `handled`, or later.
  [[nodiscard]] core::Shortfall shortfall();
  /// Rung when they change.
  [[nodiscard]] const os::Doorbell& doorbell() const { return doorbell_; }

  /// Has the thread do this as well, from now on. It may be empty, and must not throw.
  void every_second(std::function<void()> chore);

  /// Waits until all that was submitted has been tried.
  void close();

 private:
  void run();
  void add(const core::RecordUpdate& update);

  std::string dir_;
  Options options_;
  RunStore store_;
  core::RunHistory inherited_;
  LiveCurves curves_;
  UsageFiles usage_{dir_, options_.curves.tensorboard};
  os::Doorbell doorbell_;
  std::atomic<core::Ticket> handled_ = 0;
  std::atomic<core::Ticket> written_ = 0;
  std::mutex mutex_;
  std::condition_variable submitted_;
  std::vector<core::RecordUpdate> queue_;
  core::Shortfall shortfall_;
  bool closing_ = false;
  /// Held while the chore runs, so that `submit` need not wait for that.
  std::mutex chore_mutex_;
  std::function<void()> chore_;
  std::thread thread_;
};

}  // namespace gatherd::record
