#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gatherd/row.h"

namespace gatherd {

struct ReadOptions {
  /// Goes on with a run that has not begun or not ended, until its chief has stopped.
  bool follow = false;
};

/// Reads a run's rows in the order they were written, in bounded memory. Lines that are no rows, as
/// when a crash has torn one, are skipped and counted on standard error. Not thread-safe.
class RunReader {
 public:
  /// Throws `Error` for a run of a later format and, unless it follows, for no run at all.
  explicit RunReader(std::string dir, const ReadOptions& options = {});
  RunReader(RunReader&& other) noexcept;
  RunReader& operator=(RunReader&& other) noexcept;
  ~RunReader();

  /// Empty if there is no row now. Never waits.
  std::optional<Row> next();

  /// Whether `next` has returned the last row that there will be.
  [[nodiscard]] bool finished() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gatherd
