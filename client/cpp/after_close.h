#pragma once

#include "worker/runtime.h"

/// An attempt's outcome is that of its processes, so a process that fails after its last worker has
/// closed tells the run directory. None of these throws.
namespace gatherd::client {

/// Remembers a clean close, and saves it at once if no chief has confirmed it.
void note_close(const worker::Departure& departure);
/// What the process does from now on says nothing about the worker that it closed last.
void forget_close();

/// An interpreter's last exception, which counts only if the process then fails.
void expect_failure(const proto::Goodbye& goodbye);
void note_failure(const proto::Goodbye& goodbye);
void note_fatal_signal(int signal);

}  // namespace gatherd::client
