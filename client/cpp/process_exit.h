#pragma once

#include <memory>
#include <string>

#include "worker/runtime.h"

namespace gatherd::client {

/// Has the runtime closed when the process exits, if nobody has by then. After a clean exit, a
/// process that started a chief also waits for it, at most its `patience`: a container's end would
/// kill it.
void close_at_exit(const std::shared_ptr<worker::Runtime>& runtime);

/// For an interpreter that ends before the C library does, and knows more about why.
void close_all(const std::string& error);

}  // namespace gatherd::client
