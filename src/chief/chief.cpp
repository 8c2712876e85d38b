#include "chief/chief.h"

#include <fmt/core.h>

#include "chief/chief_log.h"
#include "gatherd/broadcast_server.h"
#include "net/chief_file.h"
#include "net/placement.h"
#include "net/secret.h"
#include "net/server.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "proto/text.h"
#include "record/record_writer.h"

namespace gatherd::chief {
namespace {

using core::Severity;

class RunDirectory final : public net::Recorder {
 public:
  RunDirectory(const std::string& dir, std::optional<Severity> terminal_level)
      : log_(dir, terminal_level),
        writer_(dir, [this](const std::string& text) { log_.say(Severity::error, text); }) {}

  record::RecordWriter& writer() { return writer_; }

  void say(const core::Event& event) override { log_.say(event.severity, event.text); }
  void write(core::RecordUpdate update) override { writer_.submit(std::move(update)); }
  Progress progress() override { return {writer_.handled(), writer_.written()}; }
  const os::Doorbell* doorbell() override { return &writer_.doorbell(); }

 private:
  ChiefLog log_;
  record::RecordWriter writer_;
};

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

void announce(const std::string& dir, const net::Router& router, const std::string& token,
              RunDirectory& run) {
  net::ChiefFile file{.process = os::this_process(),
                      .local_address = router.private_address().text(),
                      .token = token};
  std::optional<net::Address> bound = router.bound_address();
  if (bound && bound->is_wildcard()) bound->host = file.process.host;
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
  const auto run = std::make_shared<RunDirectory>(
      dir, hooks.log_to_terminal ? std::optional(options.log_level) : std::nullopt);
  const net::RouterOptions router = router_options(options);
  auto transport = std::make_unique<net::Server>(
      net::ServerConfig{router, options.settings, dir, run->writer().inherited()}, run);
  announce(dir, transport->router(), router.token, *run);
  BroadcastServer server(std::move(transport));
  hooks.on_ready();

  std::string reason;
  const auto health_check = [&] { return (reason = hooks.reason_to_stop()).empty(); };
  while (auto gather = server.gather_with_polling(health_check)) {
    server.broadcast(*gather, combine(*gather));  // The ack: only now may workers go on.
  }

  net::ChiefFile::remove(dir);
  run->writer().close();
  run->say({Severity::info, "stopped: " + (reason.empty() ? "no rank is left" : reason)});
}

}  // namespace gatherd::chief
