#pragma once

#include <string>

#include "os/file.h"

/// Whoever holds `chief.lock` is the only chief of a run directory. The kernel releases the lock
/// when its holder dies.
namespace gatherd::os {

/// Not open if another process holds the lock.
Descriptor try_chief_lock(const std::string& dir);

/// Locks again if its file was removed.
void renew_chief_lock(const std::string& dir, Descriptor& lock);

/// For its holder.
void remove_chief_lock(const std::string& dir);

/// Only looks, so it never gets in the way of a chief that starts.
bool has_chief(const std::string& dir);

}  // namespace gatherd::os
