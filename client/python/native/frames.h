#pragma once

#include <string_view>

#include "worker/vitals/profile.h"

/// All of this needs the GIL, and runs no Python code.
namespace gatherd::python {

/// Whether a source file is the user's, and not a library's or generated.
bool is_own_code(std::string_view path);

/// Lets `glance_at` see whether the calling thread is under PyTorch's `no_grad`.
void expose_grad_mode();

/// Where the thread with this `threading.get_ident()` is.
worker::Glance glance_at(unsigned long thread);

}  // namespace gatherd::python
