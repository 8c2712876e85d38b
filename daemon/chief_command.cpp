#include "chief/chief.h"
#include "daemon/commands.h"
#include "daemon/service.h"

namespace gatherd::cli {

int execute(const ChiefCommand& command) {
  chief::Options options = chief::load_options(command.flags);
  for (const std::string& warning : chief::misspelt_variables()) report("warning", warning);
  if (!options.bind && !command.default_bind.empty())
    options.bind = transport::Address::parse(command.default_bind);
  options.settings.exit_when_done = command.exit_when_done || command.detach;
  const Service service = [&](const launch::Hooks& hooks) { chief::serve(options, hooks); };
  return command.detach ? serve_detached(service)
                        : serve_until_signal(service, {}, command.outlast_ranks);
}

}  // namespace gatherd::cli
