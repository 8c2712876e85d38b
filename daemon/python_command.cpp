#include <fmt/format.h>
#include <unistd.h>

#include "daemon/commands.h"
#include "os/process.h"

namespace gatherd::cli {

void hand_over_to_python(std::string_view what, std::vector<std::string> arguments) {
  const std::string advice =
      fmt::format("`gatherd {}` is a part of the Python package: pip install 'gatherd[{}]'", what,
                  what == "forward" ? "wandb,mlflow" : "report");
  const std::string script = fmt::format(R"(import importlib.util, sys
sys.path = [folder for folder in sys.path if folder]
if importlib.util.find_spec("gatherd") is None:
    sys.exit("gatherd: error: {}")
from gatherd.__main__ import main
main())",
                                         advice);
  // The package's own command says which Python it belongs to, as that may not be on the PATH.
  arguments.insert(arguments.begin(),
                   {os::variable("GATHERD_OWN_PYTHON").value_or("python3"), "-c", script});
  std::vector<char*> command;
  command.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) command.push_back(argument.data());
  command.push_back(nullptr);
  execvp(command[0], command.data());
  throw Error(advice);
}

}  // namespace gatherd::cli
