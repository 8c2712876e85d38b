#include "daemon/launch_environment.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <set>

#include "core/chief/shared/history.h"
#include "launch/chief_starter.h"
#include "os/process.h"
#include "transport/secret.h"

namespace gatherd::cli {
namespace {

/// Bound but not listening, so that rank 0 can bind it too. Returns 0 if there is no loopback.
int reserve_port(os::Descriptor& holder) {
  holder = os::Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int reuse = 1;
  const bool reserved =
      bind(holder.get(), generic, size) == 0 &&
      setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) == 0 &&
      getsockname(holder.get(), generic, &size) == 0;
  return reserved ? ntohs(address.sin_port) : 0;
}

}  // namespace

Variables own_variables() {
  Variables variables;
  for (const std::string& entry : os::environment()) {
    const std::size_t equals = entry.find('=');
    if (equals != std::string::npos) variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return variables;
}

std::vector<std::string> as_entries(const Variables& variables) {
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables)
    entries.push_back(std::string(name).append("=").append(value));
  return entries;
}

LaunchEnvironment::LaunchEnvironment(const std::string& dir, const std::string& run_link, int ranks,
                                     const chief::Flags& flags)
    : variables_(own_variables()) {
  for (const char* outer : {"GATHERD_ADDRESS", "GATHERD_WORLD_SIZE", "TORCHELASTIC_USE_AGENT_STORE",
                            launch::run_link_variable}) {
    variables_.erase(outer);
  }
  pass_on(flags);
  variables_["GATHERD_DIR"] = dir;
  if (!run_link.empty()) variables_[launch::run_link_variable] = run_link;
  variables_["GATHERD_JOB"] = std::string(core::own_launcher_prefix) + transport::random_hex(6);
  for (const char* size : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"}) {
    variables_[size] = std::to_string(ranks);
  }
  variables_["GROUP_RANK"] = "0";
  variables_["GROUP_WORLD_SIZE"] = "1";
  variables_["MASTER_ADDR"] = "127.0.0.1";
  variables_["MASTER_PORT"] = std::to_string(reserve_port(reserved_port_));
  variables_.try_emplace("PYTHONUNBUFFERED", "1");
  if (ranks > 1) variables_.try_emplace("OMP_NUM_THREADS", "1");
}

/// For the chiefs that rank 0 starts for further runs, as in a loop over folds. Those must not ask
/// for a port that the launcher's chief holds.
void LaunchEnvironment::pass_on(const chief::Flags& flags) {
  const std::set<std::string_view> of_ports = {"bind", "insecure", "prometheus"};
  for (const chief::Setting& setting : chief::all_settings()) {
    const auto given = flags.values.find(std::string(setting.key));
    if (given != flags.values.end() && !of_ports.contains(setting.key))
      variables_[setting.variable()] = given->second;
  }
  if (flags.config.empty()) return;
  const chief::Options of_file = chief::load_options({.config = flags.config});
  if (!of_file.bind && !of_file.prometheus)
    variables_["GATHERD_CONFIG"] = os::absolute_path(flags.config);
}

std::vector<std::string> LaunchEnvironment::for_chief() const { return as_entries(variables_); }

std::vector<std::string> LaunchEnvironment::for_rank(int rank) const {
  auto variables = variables_;
  variables["GATHERD_WORLD_SIZE"] = variables.at("WORLD_SIZE");
  for (const char* name : {"GATHERD_RANK", "RANK", "LOCAL_RANK", "ROLE_RANK"}) {
    variables[name] = std::to_string(rank);
  }
  return as_entries(variables);
}

}  // namespace gatherd::cli
