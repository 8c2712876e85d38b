#pragma once

#include "client/python/native/python.h"

namespace gatherd::python {

/// The innermost frame outside this package, from `frame` or the running one outwards. Valid while
/// that frame runs.
CallSite caller(nb::handle frame = {});
void set_package_directory(std::string directory);

}  // namespace gatherd::python
