#pragma once

#include <filesystem>
#include <string>

#include "proto/messages.h"

/// What `gatherd run` and `gatherd exec` make of the ends of their processes. A `status` is what
/// `waitpid` gives.
namespace gatherd::cli {

/// As a shell shows it.
int exit_code_of(int status);
/// Such as "exited with code 3".
std::string ending_of(int status);
/// What the process would have said for itself.
proto::Goodbye goodbye_for_status(int status);
/// Whether a rank that ended so may have had no chance to tell its chief.
bool leaves_no_last_words(int status);

/// Puts the late endings into the record if no chief will, and runs `on_finding` for what they
/// show.
void settle_late_endings(const std::string& dir, const std::string& on_finding);

/// Removes only what a chief makes. The script may have put files of its own there.
void remove_unused_run(const std::filesystem::path& dir);

}  // namespace gatherd::cli
