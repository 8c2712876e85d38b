#pragma once

#include "core/chief/membership/roster.h"

/// Puts what a rank has told into words, once the verdict is decided.
namespace gatherd::core {

/// Such as "left with an error: ..." or "died of SIGABRT".
std::string ending_text(const proto::Goodbye& goodbye);

/// Such as "it is in load_batch at data.py:88", with any error that may explain why. May be empty.
std::string place_text(const Seat& seat);

/// The error of another thread, unless the rank went on long after it.
const proto::SideError* recent_thread_error(const Seat& seat);

/// Adds the hosts and the advice, unless it has them.
void complete(Finding& finding, const Roster& roster);

}  // namespace gatherd::core
