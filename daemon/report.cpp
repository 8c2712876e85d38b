#include <fmt/format.h>
#include <unistd.h>

#include "daemon/commands.h"
#include "os/file.h"

namespace gatherd::cli {

void report(std::string_view level, std::string_view text) {
  os::write_fully(STDERR_FILENO, fmt::format("gatherd: {}: {}\n", level, text));
}

}  // namespace gatherd::cli
