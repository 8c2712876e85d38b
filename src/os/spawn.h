#pragma once

#include "os/file.h"
#include "os/process.h"

namespace gatherd::os {

/// A child's output is thrown away, and with -1 it has no input.
struct Streams {
  int input = -1;
  int errors = -1;
};

/// Starts a program in a process group of its own, which signals to the job do not reach. A
/// session of its own would also make Linux schedule it apart. Unlike a fork, it copies no page
/// tables of a large training process. Throws `Error`, saying that it cannot do `action`.
pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> environment,
            Streams streams, std::string_view action);

/// Appends to `text` until that has a few KiB. Returns false at the end of the pipe.
bool read_what_is_there(const Descriptor& pipe, std::string& text, int timeout_ms);

}  // namespace gatherd::os
