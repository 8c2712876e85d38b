#pragma once

#include <mutex>

#include "chief/chief_log.h"
#include "chief/excerpt_service.h"
#include "chief/finding_command.h"
#include "chief/options.h"
#include "chief/prometheus/exporter.h"
#include "chief/recorder.h"
#include "record/writing/record_writer.h"

namespace gatherd::chief {

/// Connects a server to the threads that write and read its run directory.
class RunDirectory final : public Recorder {
 public:
  /// `exporter` may be null, and must outlive this.
  RunDirectory(const std::string& dir, const Options& options, bool log_to_terminal,
               Exporter* exporter)
      : log_(dir, log_to_terminal ? std::optional(options.log_level) : std::nullopt),
        writer_(
            dir,
            {.curves = {
                 .tensorboard = options.tensorboard,
                 .complain =
                     [this](const std::string& text) { complain(core::Severity::error, text); },
                 .inform =
                     [this](const std::string& text) { log_.say(core::Severity::info, text); },
                 .warn =
                     [this](const std::string& text) { complain(core::Severity::warning, text); }},
             .on_row =
                 [exporter](const Row& row) {
                   if (exporter != nullptr) exporter->publish(row);
                 }}),
        excerpts_(dir, writer_.doorbell()) {
    if (options.on_finding.empty()) return;
    command_.emplace(options.on_finding,
                     [this](const std::string& text) { log_.say(core::Severity::warning, text); });
  }

  /// Waits a while for the user's command.
  void end_command() { command_.reset(); }

  record::RecordWriter& writer() { return writer_; }
  ExcerptService& excerpts() { return excerpts_; }

  void say(const core::Event& event) override { log_.say(event.severity, event.text); }
  void announce(const std::string& finding) override {
    if (command_) command_->run_for(finding);
  }
  void write(core::RecordUpdate update) override { writer_.submit(std::move(update)); }
  Progress progress() override { return {writer_.handled(), writer_.written()}; }
  core::Shortfall shortfall() override { return writer_.shortfall(); }
  const os::Doorbell* doorbell() override { return &writer_.doorbell(); }

  bool ask_for_excerpt(const core::Peer& viewer, const proto::ExcerptQuery& query) override {
    excerpts_.ask(viewer, query);
    return true;
  }
  std::vector<core::Effects::Send> take_excerpts() override { return excerpts_.take_answers(); }

  std::vector<std::string> take_complaints() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(complaints_, {});
  }

 private:
  void complain(core::Severity severity, const std::string& text) {
    log_.say(severity, text);
    const std::lock_guard lock(mutex_);
    complaints_.push_back(text);
  }

  std::mutex mutex_;
  std::vector<std::string> complaints_;
  ChiefLog log_;
  record::RecordWriter writer_;
  ExcerptService excerpts_;
  std::optional<FindingCommand> command_;
};

}  // namespace gatherd::chief
