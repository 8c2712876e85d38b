#include "chief/chief.h"

#include <fmt/format.h>

#include "chief/row_echo.h"
#include "chief/run_directory.h"
#include "gatherd/broadcast_server.h"
#include "net/chief_file.h"
#include "net/default_directory.h"
#include "net/secret.h"
#include "net/server.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "proto/text.h"

namespace gatherd::chief {
namespace {

using namespace std::chrono_literals;
using core::Severity;

std::optional<net::ChiefFile> chief_file_if_trusted(const std::string& dir) {
  try {
    return net::ChiefFile::read(dir);
  } catch (const Error&) {
    return std::nullopt;
  }
}

os::Descriptor claim(const std::string& dir) {
  os::make_directories(dir);
  os::Descriptor lock = os::take_chief_lock(dir);
  const auto previous = chief_file_if_trusted(dir);
  if (!lock) {
    const std::string holder =
        previous
            ? fmt::format(" ({}, pid {})", printable(previous->process.host), previous->process.pid)
            : "";
    throw DirectoryInUse(fmt::format("another chief{} serves \"{}\"", holder, printable(dir)));
  }
  net::ChiefFile::remove(dir);
  if (previous && previous->local_address.starts_with("ipc://")) {
    net::remove_private_socket(net::Address::parse(previous->local_address).host);
  }
  return lock;
}

net::RouterOptions router_options(const Options& options) {
  if (!options.bind || !options.bind->is_tcp || options.insecure) return {options.bind, {}};
  return {options.bind, options.token.empty() ? net::make_token() : options.token};
}

void announce(const std::string& dir, const Options& options, const net::Router& router,
              const std::string& token, RunDirectory& run) {
  net::ChiefFile file{.process = os::this_process(),
                      .local_address = router.private_address().text(),
                      .token = token,
                      .exits_with_job = options.settings.exit_when_done};
  std::optional<net::Address> bound = router.bound_address();
  if (bound && bound->is_wildcard()) {
    file.host_numbers = net::own_host_numbers(bound->is_ipv6());
    bound->host = file.process.host;
  }
  if (bound) file.address = bound->text();
  file.write(dir);
  run.say({Severity::info,
           fmt::format("gatherd {} (pid {}) serves \"{}\" at {}", GATHERD_VERSION, file.process.pid,
                       printable(dir), printable(bound ? file.address : file.local_address))});
  if (bound && bound->is_tcp && token.empty()) {
    run.say({Severity::warning, "--insecure: anyone who can reach the port can join and read"});
  }
}

}  // namespace

void serve(const Options& options, const Hooks& hooks) {
  const std::string dir =
      os::absolute_path(options.dir.empty() ? net::timestamped_run_directory() : options.dir);
  const os::Descriptor lock = claim(dir);
  const auto exporter = options.prometheus ? Exporter::start(*options.prometheus) : nullptr;
  const auto run =
      std::make_shared<RunDirectory>(dir, options, hooks.log_to_terminal, exporter.get());
  const auto echo = options.rows_to_stdout ? std::make_unique<RowEcho>(dir) : nullptr;
  const net::RouterOptions router = router_options(options);
  auto owned_transport = std::make_unique<net::Server>(
      net::ServerConfig{router, options.settings, dir, run->writer().inherited()}, run);
  net::Server& transport = *owned_transport;
  BroadcastServer server(std::move(owned_transport));
  announce(dir, options, transport.router(), router.token, *run);
  if (exporter) run->say({Severity::info, "Prometheus can scrape " + printable(exporter->url())});
  hooks.on_ready();

  std::string reason;
  core::Time next_export;
  const auto health_check = [&] {
    if (exporter && os::now() >= next_export) {
      exporter->publish(transport.status());
      next_export = os::now() + 1s;
    }
    return (reason = hooks.reason_to_stop()).empty();
  };
  while (auto gather = server.gather_with_polling(health_check)) {
    server.broadcast(*gather, combine(*gather));  // The ack: only now may workers go on.
  }

  net::ChiefFile::remove(dir);
  run->writer().close();
  run->say({Severity::info, "stopped: " + (reason.empty() ? "no rank is left" : reason)});
  if (run->excerpts().announce_end()) transport.serve_last_viewers();
}

}  // namespace gatherd::chief
