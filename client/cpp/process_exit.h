#pragma once

#include <memory>
#include <string>

#include "net/link.h"

namespace gatherd::client {

/// Has the link closed when the process exits, if nobody has by then. After a clean exit, a process
/// that started a chief also waits for it, at most its `patience`: a container's end would kill it.
void close_at_exit(const std::shared_ptr<net::Link>& link);

/// For a runtime that ends before the C library does, and knows more about why.
void close_all(const std::string& error);

}  // namespace gatherd::client
