#include "chief/row_echo.h"

#include <poll.h>
#include <unistd.h>

#include <climits>

#include "os/file.h"
#include "os/process.h"
#include "record/reading/excerpt.h"

namespace gatherd::chief {

RowEcho::RowEcho(std::string dir) : dir_(std::move(dir)) {
  const proto::FilePosition end = record::read_excerpt(dir_, {.last_entries = 0}).next;
  thread_ = os::start_thread("gatherd-stdout", [this, end] { run(end); });
}

RowEcho::~RowEcho() {
  give_up_at_ = os::now() + std::chrono::seconds(5);
  thread_.join();
}

void RowEcho::run(proto::FilePosition position) try {
  while (true) {
    const bool last_turn = give_up_at_.load() != core::Time::max();
    const record::Excerpt excerpt = record::read_excerpt(dir_, {.from = position});
    position = excerpt.next;
    if (!print(excerpt.lines) || (last_turn && excerpt.at_end)) return;
    if (excerpt.at_end) std::this_thread::sleep_for(2 * core::tick);
  }
} catch (const Error& error) {
  os::warn(std::string("--stdout has stopped: ") + error.what());
}

bool RowEcho::print(std::string_view lines) {
  while (!lines.empty()) {
    if (os::now() > give_up_at_.load()) return false;
    pollfd output{STDOUT_FILENO, POLLOUT, 0};
    if (poll(&output, 1, 100) != 1) continue;
    // A pipe with room takes this much whole and at once, so no line of the log lands inside a row.
    std::string_view piece = lines.substr(0, PIPE_BUF);
    if (const std::size_t end = piece.rfind('\n'); end != std::string_view::npos)
      piece = piece.substr(0, end + 1);
    if (os::write_fully(STDOUT_FILENO, piece) != piece.size()) return false;
    lines.remove_prefix(piece.size());
  }
  return true;
}

}  // namespace gatherd::chief
