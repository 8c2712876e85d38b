#pragma once

#include <vector>

namespace gatherd::worker {

/// Calls a `std::string (bool, bool)` of a library that was built with libstdc++'s old strings, as
/// PyTorch's wheels were up to 2.6.
std::vector<char> call_with_old_string_abi(void* function, bool first, bool second);

}  // namespace gatherd::worker
