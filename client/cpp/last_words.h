#pragma once

namespace gatherd::client {

/// When a signal is about to end this process, has `speak` called with it first, on a thread of its
/// own and for a few seconds at most. The signal then does what it would have done.
///
/// It takes SIGSEGV, SIGBUS, SIGHUP and SIGTERM only if nobody handles them, and SIGABRT ahead of
/// its handler. `GATHERD_LAST_WORDS=0` turns it off.
void arrange_last_words(void (*speak)(int signal));

}  // namespace gatherd::client
