#pragma once

#include <string>
#include <vector>

#include "daemon/exec/hook_directory.h"
#include "record/run_file.h"

namespace gatherd::cli {

/// The part that one `gatherd exec` has had in a run directory, which others may share.
class OwnAttempts {
 public:
  /// `began` is when that `exec` did, in seconds since the Unix epoch. Throws `Error`.
  OwnAttempts(std::string dir, const Notes& notes, double began);

  /// The oldest first.
  [[nodiscard]] const std::vector<const core::AttemptHistory*>& all() const { return attempts_; }

  /// Adds what the chief cannot know: the ends of ranks that had
  /// closed, died without a word, or began the failure before they connected. Throws `Error`.
  void record(const std::vector<SeenExit>& exits) const;

 private:
  [[nodiscard]] bool record_if_connected(const SeenExit& exit) const;
  /// The one that this rank ended before it could join. It is a new one if no rank has connected.
  [[nodiscard]] std::optional<core::AttemptHeader> attempt_that_lacks(Rank rank,
                                                                      const SeenExit& exit) const;
  void save(const core::AttemptHeader& attempt, Rank rank, const SeenExit& exit) const;

  std::string dir_;
  std::string host_;
  record::RunFile run_;
  std::vector<const core::AttemptHistory*> attempts_;
};

}  // namespace gatherd::cli
