#include <fmt/format.h>
#include <unistd.h>

#include "daemon/commands.h"

namespace gatherd::cli {

void hand_over_to_python(std::span<char*> arguments) {
  const std::string advice = fmt::format(
      "`gatherd {}` is a part of the Python package: pip install 'gatherd[{}]'", arguments[0],
      arguments[0] == std::string_view("report") ? "report" : "wandb,mlflow");
  std::string python = "python3";
  std::string flag = "-c";
  std::string script = fmt::format(R"(import importlib.util, sys
sys.path = [folder for folder in sys.path if folder]
if importlib.util.find_spec("gatherd") is None:
    sys.exit("gatherd: error: {}")
from gatherd.__main__ import main
main())",
                                   advice);
  std::vector<char*> command = {python.data(), flag.data(), script.data()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.push_back(nullptr);
  execvp(command[0], command.data());
  throw Error(advice);
}

}  // namespace gatherd::cli
