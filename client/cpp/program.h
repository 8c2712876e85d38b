#pragma once

#include "gatherd/value.h"

namespace gatherd::client {

/// This process's `proto::Hello::program`, redacted. `known` is what its language knows better:
/// any of `command`, `versions` and `script`, the path of the main source file.
///
/// Credentials in the command line are from now on also redacted in an error that repeats them.
Dict described_program(const Dict& known);

}  // namespace gatherd::client
