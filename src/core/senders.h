#pragma once

#include "gatherd/error.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// Inside the chief, guests have numbers from here on, so that their values fold like ranks'.
inline constexpr Rank first_guest = limits::world_size;
/// What stands for any guest where a row or an error names ranks.
inline constexpr Rank some_guest = -1;

inline bool is_guest(Rank sender) { return sender >= first_guest || sender == some_guest; }
inline Rank as_shown(Rank sender) { return is_guest(sender) ? some_guest : sender; }

}  // namespace gatherd::core
