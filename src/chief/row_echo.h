#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "core/clock.h"

namespace gatherd::chief {

/// Copies new rows to standard output. It reads them back from the record, so a reader that falls
/// behind loses nothing, and costs the chief neither time nor memory.
class RowEcho {
 public:
  explicit RowEcho(std::string dir);
  RowEcho(const RowEcho&) = delete;
  RowEcho& operator=(const RowEcho&) = delete;
  /// Gives the reader 5 s to catch up.
  ~RowEcho();

 private:
  void run(proto::FilePosition position);
  /// False if the reader has gone, or time is up.
  bool print(std::string_view lines);

  std::string dir_;
  std::atomic<core::Time> give_up_at_ = core::Time::max();
  std::thread thread_;
};

}  // namespace gatherd::chief
