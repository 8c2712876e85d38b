#pragma once

#include <optional>
#include <string>

#include "core/chief/shared/marks.h"
#include "launch/viewer.h"
#include "record/reading/excerpt.h"
#include "record/reading/run_end.h"

namespace gatherd::cli {

/// What a command line says of the run to look at. Both may be empty.
struct RunChoice {
  std::string dir;
  std::string address;
  /// For `status`. The newest if it is empty.
  std::optional<core::AttemptNumber> attempt{};
};

/// `dir`, else `GATHERD_DIR`, else the run in gatherd-runs/ that was written last, if there is one.
/// A directory that is no run stands for the run in its folder `gatherd`.
std::optional<std::string> chosen_directory(const std::string& dir);
/// Throws `Error` if there is none.
std::string required_directory(const std::string& dir);

/// A run in a directory, or behind a remote chief.
class ViewedRun {
 public:
  /// Waits for a run that has not begun if it is to `follow`, and else throws `Error`.
  ViewedRun(const RunChoice& choice, bool follow);

  record::Excerpt excerpt(const proto::ExcerptQuery& query);
  /// As `gatherd status --json` prints it: from the chief if one answers, else from the record.
  Value status(bool with_stacks);
  bool has_ended();
  /// Empty for a remote run.
  [[nodiscard]] const std::string& dir() const { return dir_; }

 private:
  static void wait_for_beginning(const RunChoice& choice);

  /// Empty for a remote run.
  std::string dir_;
  std::optional<core::AttemptNumber> attempt_;
  std::optional<record::RunEnd> end_;
  launch::Viewer viewer_;
  bool remote_has_ended_ = false;
};

}  // namespace gatherd::cli
