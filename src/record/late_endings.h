#pragma once

#include "core/chief/diagnosis/late_verdict.h"
#include "record/run_file.h"

/// The folder `endings/` of a run directory, with a file for each `core::LateEnding`. Only the
/// holder of the chief's lock may write `run.json`, so each reader of that applies these to it.
namespace gatherd::record {

/// Does nothing if `dir` is no run, as on a host that does not share it. Throws `Error`.
void save_late_ending(const std::string& dir, const core::LateEnding& ending);

/// Passes over files that are damaged.
void apply_late_endings(const std::string& dir, RunFile& file);
bool has_late_endings(const std::string& dir, core::AttemptNumber attempt);

/// Puts them into `run.json`, for the holder of the chief's lock. Returns the lines that the
/// `on_finding` command is then due. Throws `Error`.
[[nodiscard]] std::vector<std::string> fold_late_endings(const std::string& dir);
/// The same for anyone else. It leaves that to a chief that keeps the lock for `patience`.
[[nodiscard]] std::vector<std::string> fold_late_endings_if_unserved(const std::string& dir,
                                                                     core::Duration patience);

}  // namespace gatherd::record
