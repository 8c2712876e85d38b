#pragma once

#include "os/process.h"

/// What `gatherd exec` tells the processes below it.
namespace gatherd::launch {

/// Its private directory, which has its `sitecustomize.py` and the file of notes.
inline constexpr const char* exec_variable = "GATHERD_EXEC";
/// Set if it was given no directory: the one for a job that stays on this host.
inline constexpr const char* exec_default_variable = "GATHERD_EXEC_DEFAULT_DIR";

inline bool is_under_exec() { return os::variable(exec_variable).has_value(); }

}  // namespace gatherd::launch
