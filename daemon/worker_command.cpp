#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>

#include "client/cpp/access.h"
#include "core/wording.h"
#include "daemon/commands.h"
#include "daemon/metric_line.h"
#include "daemon/signals.h"
#include "gatherd/guest.h"
#include "proto/wire_limits.h"

namespace gatherd::cli {
namespace {

constexpr std::size_t longest_line = 16 * limits::mib;

/// Logs the lines that are metrics, and passes on all that it does not log.
class LineSorter {
 public:
  using Log = std::function<void(const MetricLine&, CallSite)>;

  /// With no `log`, every line is passed on.
  explicit LineSorter(Log log) : log_(std::move(log)) {}

  void add(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::size_t size = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
      line_ += bytes.substr(0, size);
      bytes.remove_prefix(size);
      if (!passing_ && line_.size() > longest_line) {
        passing_ = true;
        warn("not logged: a line may have at most " + core::size_text(longest_line));
      }
      if (line_.ends_with('\n')) {
        end_line();
      } else if (passing_) {
        output_ += std::exchange(line_, {});
      }
    }
    os::write_fully(STDOUT_FILENO, std::exchange(output_, {}));
  }

  void finish() {
    if (!line_.empty()) end_line();
    os::write_fully(STDOUT_FILENO, std::exchange(output_, {}));
    if (log_ && !has_logged_ && line_number_ > 1) {
      report("warning", "no line was logged; each must be one whole JSON object, with a step");
    }
    if (warnings_ > most_warnings) report("warning", fmt::format("{} problems in all", warnings_));
  }

 private:
  static constexpr std::uint64_t most_warnings = 100;

  void end_line() {
    // A carriage return alone ends a line too, as a progress bar's does before the JSON.
    for (std::string_view rest = line_; !rest.empty();) {
      const std::size_t ending = rest.find_first_not_of("\r\n", rest.find('\r'));
      const std::string_view piece = rest.substr(0, ending);
      if (!log_ || passing_ || !log(piece)) output_ += piece;
      rest.remove_prefix(piece.size());
    }
    line_.clear();
    passing_ = false;
    ++line_number_;
  }

  bool log(std::string_view text) {
    const MetricLine line = parse_metric_line(text);
    for (const std::string& problem : line.problems) warn(problem);
    if (!line.step) return false;
    has_logged_ = true;
    const CallSite site("standard input",
                        static_cast<int>(std::min<std::uint64_t>(line_number_, INT32_MAX)));
    log_(line, site);
    return line.problems.empty();
  }

  void warn(const std::string& problem) {
    ++warnings_;
    if (warnings_ > most_warnings && warnings_ % 1000 != 0) return;
    report("warning", fmt::format("line {}: {}{}", line_number_, problem,
                                  warnings_ == most_warnings
                                      ? "; from now on only every 1000th problem is shown"
                                      : ""));
  }

  Log log_;
  std::string line_;
  std::string output_;
  std::uint64_t line_number_ = 1;
  std::uint64_t warnings_ = 0;
  /// The present line is too long to hold.
  bool passing_ = false;
  bool has_logged_ = false;
};

/// Returns the signal that ended it, or 0 at the end of the input.
int read_input(LineSorter& sorter) {
  const SignalQueue signals({SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2});
  std::array<char, 65536> buffer{};
  for (bool asked_to_stop = false;;) {
    std::array<pollfd, 2> sources = {
        {{STDIN_FILENO, POLLIN, 0}, {signals.descriptor(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), -1);
    if (const auto signal = signals.take(); signal && *signal != SIGUSR1 && *signal != SIGUSR2) {
      // The trainer has probably got it too, and must be able to print while it shuts down.
      if (std::exchange(asked_to_stop, true) || isatty(STDIN_FILENO) != 0) return *signal;
      report("warning", fmt::format("got {}; reading on until the input ends or another comes",
                                    os::signal_name(*signal)));
    }
    if (sources[0].revents == 0) continue;
    const ssize_t got = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN)) return 0;
    if (got > 0) sorter.add({buffer.data(), static_cast<std::size_t>(got)});
  }
}

template <class Logger>
LineSorter::Log logging_to(Logger& logger) {
  return [&logger](const MetricLine& line, CallSite site) {
    logger.log(line.metrics, line.step.value_or(0), {line.phase, line.commit}, site);
  };
}

}  // namespace

int execute(const WorkerCommand& command) {
  const ConnectOptions& options = command.options;
  std::optional<Worker> worker;
  std::optional<Guest> guest;
  LineSorter::Log log;
  try {
    log = command.as_guest
              ? logging_to(guest.emplace(Guest::connect(
                    {options.dir, options.address, command.name, options.connect_timeout})))
              : logging_to(worker.emplace(Worker::connect(options)));
  } catch (const Error& error) {
    if (isatty(STDIN_FILENO) != 0) throw;
    report("error", fmt::format("{}; passing all lines through unlogged", error.what()));
  }
  LineSorter sorter(log);
  const int signal = read_input(sorter);
  sorter.finish();
  if (worker) {
    detail::Access::session(*worker).runtime().close(
        {.error = signal != 0 ? "got " + os::signal_name(signal) : "",
         .facts = proto::ErrorFacts::of_signal(signal)});
  }
  if (signal != 0) return 128 + signal;
  return log ? 0 : 1;
}

}  // namespace gatherd::cli
