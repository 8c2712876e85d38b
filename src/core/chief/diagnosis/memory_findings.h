#pragma once

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Whether nine tenths are in use.
bool is_tight(const proto::Memory& memory);

/// For each of a few hosts or cgroups that are nine tenths full, the ranks that have grown most.
Findings memory_findings(const Roster& roster);

/// How much a rank has, and had. Empty unless it has grown much or is near its limit.
std::string memory_text(const Seat& seat);

}  // namespace gatherd::core
