#include "chief/options.h"
#include "daemon/commands.h"
#include "daemon/service.h"
#include "os/file.h"

namespace gatherd::cli {

int execute(const RelayCommand& command) {
  const chief::Options settings = chief::load_options(command.flags);
  relay::Options options = command.options;
  options.shared_memory = settings.shared_memory;
  options.report = [](std::string_view level, const std::string& text) { report(level, text); };
  if (!command.bind.empty()) options.bind = transport::Address::parse(command.bind);
  if (options.address.empty() == options.dir.empty())
    throw InvalidArgument("relay needs --address or --dir; see `gatherd relay --help`");
  if (!options.dir.empty()) options.dir = os::absolute_path(options.dir);
  const Service service = [&](const launch::Hooks& hooks) { relay::serve(options, hooks); };
  if (!options.home.empty()) {
    options.report = [](std::string_view /*level*/, const std::string& /*text*/) {};
    return serve_detached(service);
  }
  if (!options.bind) throw InvalidArgument("relay needs --bind; see `gatherd relay --help`");
  options.insecure = settings.insecure;
  return serve_until_signal(service, {}, false);
}

}  // namespace gatherd::cli
