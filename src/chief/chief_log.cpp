#include "chief/chief_log.h"

#include <spdlog/async.h>
#include <spdlog/async_logger.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/text.h"
#include "os/process.h"
#include "record/paths.h"

namespace gatherd::chief {
namespace {

constexpr std::size_t file_bytes = 16 * limits::mib;
constexpr std::size_t queued_lines = 4096;

spdlog::level::level_enum level_of(core::Severity severity) {
  if (severity == core::Severity::info) return spdlog::level::info;
  return severity == core::Severity::warning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

struct ChiefLog::Logger {
  std::shared_ptr<spdlog::details::thread_pool> writer =
      std::make_shared<spdlog::details::thread_pool>(queued_lines, 1);
  std::shared_ptr<spdlog::async_logger> lines;
};

ChiefLog::ChiefLog(const std::string& dir, std::optional<core::Severity> terminal_level) try
    : logger_(std::make_unique<Logger>()) {
  std::vector<spdlog::sink_ptr> sinks;
  if (terminal_level) {
    const auto colors =
        os::variable("NO_COLOR") ? spdlog::color_mode::never : spdlog::color_mode::automatic;
    sinks.push_back(std::make_shared<spdlog::sinks::stderr_color_sink_st>(colors));
    sinks.back()->set_pattern("%H:%M:%S %^%l%$ %v");
    sinks.back()->set_level(level_of(*terminal_level));
  }
  sinks.push_back(std::make_shared<spdlog::sinks::rotating_file_sink_st>(
      record::log_path(dir), file_bytes, record::older_log_files));
  sinks.back()->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %l %v");
  logger_->lines =
      std::make_shared<spdlog::async_logger>("chief", sinks.begin(), sinks.end(), logger_->writer,
                                             spdlog::async_overflow_policy::overrun_oldest);
  logger_->lines->flush_on(spdlog::level::info);
} catch (const spdlog::spdlog_ex& error) {
  throw Error(printable(error.what()));
}

ChiefLog::~ChiefLog() = default;

void ChiefLog::say(core::Severity severity, const std::string& text) {
  logger_->lines->log(level_of(severity), spdlog::string_view_t(text));
}

}  // namespace gatherd::chief
