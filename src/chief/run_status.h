#pragma once

#include "core/chief/shared/marks.h"
#include "launch/viewer.h"

/// A run's status, as `gatherd status --json` prints it.
namespace gatherd::chief {

/// Throws `Error` if the chief does not answer.
Value ask_for_status(launch::Viewer& viewer, bool with_stacks);

/// From the run's chief if one answers, and else from its record. `viewer` must be that of `dir`.
/// It is of the newest attempt unless one is given.
Value status_of_directory(const std::string& dir, launch::Viewer& viewer, bool with_stacks = false,
                          std::optional<core::AttemptNumber> attempt = {});

}  // namespace gatherd::chief
