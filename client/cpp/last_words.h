#pragma once

#include <string_view>

namespace gatherd::client {

/// When a signal is about to end this process, has `speak` called with it first, on a thread of its
/// own and for a few seconds at most. The signal then does what it would have done.
///
/// It takes SIGSEGV, SIGBUS, SIGHUP and SIGTERM only if nobody handles them, and SIGABRT ahead of
/// its handler. `GATHERD_LAST_WORDS=0` turns it off.
void arrange_last_words(void (*speak)(int signal));

/// The message of the C++ exception for which this process is about to abort, or else nothing. That
/// is how NCCL's watchdog reports an error of the GPU.
std::string_view uncaught_error();

}  // namespace gatherd::client
