#include "chief/chief.h"

#include <fmt/format.h>

#include "base/text.h"
#include "chief/main_loop.h"
#include "chief/row_echo.h"
#include "chief/run_directory.h"
#include "launch/chief_file.h"
#include "launch/default_directory.h"
#include "os/chief_lock.h"
#include "os/directory.h"
#include "os/process.h"
#include "record/late_endings.h"
#include "transport/secret.h"

namespace gatherd::chief {
namespace {

using namespace std::chrono_literals;
using core::Severity;

transport::ListenOptions listen_options(const Options& options) {
  transport::ListenOptions wanted{.bind = options.bind, .shared_memory = options.shared_memory};
  if (options.bind && options.bind->is_tcp && !options.insecure)
    wanted.token = options.token.empty() ? transport::make_token() : options.token;
  return wanted;
}

launch::ChiefFile announce(const os::PinnedDirectory& dir, const Options& options,
                           const transport::Listening& listening, const std::string& token,
                           RunDirectory& run) {
  launch::ChiefFile file{.process = os::this_process(),
                         .local_address = listening.private_address.text(),
                         .token = token,
                         .exits_with_job = options.settings.exit_when_done,
                         .relays = options.settings.relays};
  std::optional<transport::Address> bound = listening.bound_address;
  if (bound && bound->is_wildcard()) {
    file.host_numbers = transport::own_host_numbers(bound->is_ipv6());
    bound->host = file.process.host;
  }
  if (bound) file.address = bound->text();
  file.write(dir.pin());
  run.say({Severity::info, fmt::format("gatherd {} (pid {}) serves \"{}\" at {}", GATHERD_VERSION,
                                       file.process.pid, printable(dir.name()),
                                       printable(bound ? file.address : file.local_address))});
  if (bound && bound->is_tcp && token.empty()) {
    run.say({Severity::warning, "--insecure: anyone who can reach the port can join and read"});
  }
  if (file.is_public && !token.empty() && options.token.empty()) {
    run.say({Severity::warning,
             "this file system cannot keep a secret, so only this host can connect; for other "
             "hosts, set GATHERD_TOKEN on all"});
  }
  return file;
}

/// Puts back what a cleaner has removed. It runs on the record's thread, as it may wait for the
/// disk.
void keep_announced(const std::string& dir, os::Descriptor& lock, launch::ChiefFile& file) try {
  os::renew_chief_lock(dir, lock);
  if (!launch::ChiefFile::exists(dir)) file.write(dir);
} catch (const Error&) {
  // The record says what is wrong with the directory.
  return;
}

}  // namespace

void serve(const Options& options, const launch::Hooks& hooks) {
  const std::string dir =
      os::absolute_path(options.dir.empty() ? launch::timestamped_run_directory() : options.dir);
  os::Descriptor lock = launch::claim(dir);
  const os::PinnedDirectory pinned(dir);
  const auto exporter = options.prometheus ? Exporter::start(*options.prometheus) : nullptr;
  RunDirectory run(pinned.pin(), options, hooks.log_to_terminal, exporter.get());
  const auto echo = options.rows_to_stdout ? std::make_unique<RowEcho>(pinned.pin()) : nullptr;
  const transport::ListenOptions wanted = listen_options(options);
  const transport::Listening listening = transport::listen(wanted);
  ServerConfig config =
      ServerConfig::for_this_process(options.settings, dir, options.bind.has_value());
  // Not for a program's own chief, which is handed payloads with their names.
  config.identity.accepts_key_sets = true;
  config.history = run.writer().inherited();
  Server server(config, *listening.listener, run);
  run.writer().every_second(
      [&, file = announce(pinned, options, listening, wanted.token, run)]() mutable {
        keep_announced(pinned.pin(), lock, file);
      });
  if (exporter) run.say({Severity::info, "Prometheus can scrape " + printable(exporter->url())});
  hooks.on_ready();

  std::string reason;
  core::Time next_export;
  const auto health_check = [&] {
    if (exporter && os::now() >= next_export) {
      core::JobStatus status = server.status();
      const core::Duration rest = std::max<core::Duration>(1s, 20us * status.world_size());
      exporter->publish(std::move(status));
      next_export = os::now() + rest;
    }
    return (reason = hooks.reason_to_stop(server.has_connected_ranks())).empty();
  };
  run_main_loop(server, health_check);

  run.writer().every_second({});
  launch::ChiefFile::remove(pinned.pin());
  run.writer().close();
  try {
    for (const std::string& finding : record::fold_late_endings(pinned.pin()))
      run.announce(finding);
  } catch (const Error& error) {
    run.say({Severity::warning, printable(error.what())});
  }
  run.end_command();
  run.say({Severity::info, "stopped: " + (reason.empty() ? "no rank is left" : reason)});
  if (run.excerpts().announce_end()) server.serve_last_viewers();
}

}  // namespace gatherd::chief
