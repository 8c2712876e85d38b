#pragma once

#include <memory>

#include "worker/runtime.h"

namespace gatherd::client {

/// Has the runtime closed when the process exits or crashes, if nobody has by then. After a clean
/// exit, a process that started a chief also waits for it, at most its `patience`: a container's
/// end would kill it.
void close_at_exit(const std::shared_ptr<worker::Runtime>& runtime);

/// For an interpreter that ends before the C library does, and knows more about why. Unless it
/// `is_final`, the exit status decides whether a worker that is closed already has failed.
void close_all(const proto::Goodbye& goodbye, bool is_final);

/// For one that knows less: it hands the chief what was logged, and leaves the rest to `exit`.
void await_exit_status();

/// Its last owner goes because the program ends, which says nothing of how it has ended.
void keep_until_exit(const worker::Runtime& runtime);

}  // namespace gatherd::client
