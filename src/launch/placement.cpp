#include "launch/placement.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "os/process.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"

namespace gatherd::launch {
namespace {

using Spread = Placement::Spread;

struct Family {
  const char* rank;
  const char* size;
  /// How many ranks are on this host.
  const char* local_size = nullptr;
  /// A plain sbatch script has a rank but no step, and is one process.
  bool rank_alone_is_normal = false;
};

constexpr Family own_family{"GATHERD_RANK", "GATHERD_WORLD_SIZE"};

/// The innermost first: under `srun torchrun` all local workers share one SLURM_PROCID.
constexpr std::array<Family, 5> launchers = {
    {{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
     {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"},
     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", nullptr, true}}};

/// What one source knows, which may be only a half.
struct Claim {
  std::optional<std::int32_t> rank;
  std::optional<std::int32_t> size;
  std::string source;
  Spread spread = Spread::unknown;
};

Claim claim_of(const Family& family) {
  return {integer_variable(family.rank), integer_variable(family.size),
          fmt::format("{} and {}", family.rank, family.size)};
}

Claim tf_config_claim(const std::string& text) {
  try {
    const Value config = parse_json(text);
    const JsonFields fields(config);
    if (fields.dict("cluster").empty()) return {};
    const Value cluster_object = fields.dict("cluster");
    const Value task_object = fields.dict("task");
    const JsonFields cluster(cluster_object);
    const JsonFields task(task_object);
    Claim claim{std::nullopt, 0, "TF_CONFIG"};
    std::int32_t size = 0;
    std::set<std::string> hosts;
    for (const char* type : {"chief", "master", "worker"}) {
      if (task.text("type") == type) {
        claim.rank = size + static_cast<Rank>(task.integer("index", 0, limits::world_size));
      }
      size += static_cast<std::int32_t>(cluster.list(type).size());
      for (const Value& task_address : cluster.list(type)) {
        if (const auto* name = task_address.get_if<std::string>())
          hosts.insert(name->substr(0, name->rfind(':')));
      }
    }
    if (!claim.rank) throw Malformed("only a chief or a worker task has a rank");
    claim.size = size;
    claim.spread = hosts.size() > 1 ? Spread::several_hosts : Spread::one_host;
    return claim;
  } catch (const Malformed& error) {
    throw InvalidArgument(fmt::format("TF_CONFIG cannot be used: {}", error.what()));
  }
}

Claim surrounding_claim(const std::optional<Placement>& framework) {
  if (Claim own = claim_of(own_family); own.rank || own.size) return own;
  if (framework) return {framework->rank, framework->world_size, framework->source};
  for (const Family& family : launchers) {
    Claim claim = claim_of(family);
    // Scripts set RANK=-1 or WORLD_SIZE=1 to say that there is no job.
    if (claim.rank == -1 || (!claim.rank && claim.size == 1)) continue;
    if (claim.size || (claim.rank && !(family.rank_alone_is_normal && claim.rank == 0)))
      return claim;
  }
  const auto tf_config = os::variable("TF_CONFIG");
  return tf_config ? tf_config_claim(*tf_config) : Claim{};
}

Spread spread_of(std::int32_t world_size) {
  if (world_size == 1) return Spread::one_host;
  const std::string size = std::to_string(world_size);
  for (const Family& family : launchers) {
    if (os::variable(family.size) != size) continue;
    const bool by_nodes = family.local_size == nullptr;
    if (const auto count = os::variable(by_nodes ? "SLURM_STEP_NUM_NODES" : family.local_size)) {
      return *count == (by_nodes ? "1" : size) ? Spread::one_host : Spread::several_hosts;
    }
  }
  return Spread::unknown;
}

std::optional<std::string> unique_launch_id() {
  if (auto job = os::variable("GATHERD_JOB")) return clip(*job, limits::name_bytes);
  if (auto run = os::variable("TORCHELASTIC_RUN_ID")) return *run == "none" ? std::nullopt : run;
  // A process that starts MPI by itself, as importing mpi4py does, gets a namespace of its own.
  if (auto pmix = os::variable("PMIX_NAMESPACE"); pmix && os::variable("OMPI_COMM_WORLD_SIZE"))
    return pmix;
  const auto slurm_job = os::variable("SLURM_JOB_ID");
  const auto slurm_step = os::variable("SLURM_STEP_ID");
  if (!slurm_job || !slurm_step) return std::nullopt;
  return fmt::format("slurm-{}.{}", *slurm_job, *slurm_step);
}

/// Only one launch at a time can have PyTorch's store at an address.
std::string rendezvous_id() {
  const auto host = os::variable("MASTER_ADDR");
  const auto port = os::variable("MASTER_PORT");
  return host && port ? clip(*host + ":" + *port, limits::name_bytes) : "";
}

}  // namespace

std::optional<std::int32_t> integer_variable(const char* name) {
  const auto text = os::variable(name);
  if (!text) return std::nullopt;
  std::int32_t number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error != std::errc() || end != text->data() + text->size()) {
    throw InvalidArgument(fmt::format("{} is {}, and must be an integer", name, quote(*text)));
  }
  return number;
}

Placement find_placement(const ConnectOptions& options, const std::optional<Placement>& framework) {
  Claim claim{options.rank, options.world_size, "the arguments"};
  if (!claim.size || (!claim.rank && claim.size != 1)) {
    const Claim around = surrounding_claim(framework);
    if (!claim.rank && !claim.size) {
      claim = around;
    } else if (!around.source.empty()) {
      claim = {claim.rank ? claim.rank : around.rank, claim.size ? claim.size : around.size,
               "the arguments, " + around.source};
    }
  }
  if (!claim.rank && !claim.size) claim = {0, 1, no_launcher};
  if (!claim.rank && claim.size == 1) claim.rank = 0;
  if (!claim.rank || !claim.size) {
    throw InvalidArgument(fmt::format(
        "only the {} is known, from {}; pass rank and world_size, or set GATHERD_RANK and "
        "GATHERD_WORLD_SIZE",
        claim.rank ? "rank" : "world size", claim.source));
  }
  if (*claim.size < 1 || *claim.size > limits::world_size || *claim.rank < 0 ||
      *claim.rank >= *claim.size) {
    throw InvalidArgument(fmt::format(
        "rank {} with world size {}, from {}, is impossible: the size is 1 to {}, and the rank is "
        "from 0 to one less",
        *claim.rank, *claim.size, claim.source, limits::world_size));
  }
  const auto unique = unique_launch_id();
  return {
      *claim.rank,        *claim.size,
      claim.source,       unique.value_or(rendezvous_id()),
      unique.has_value(), claim.spread != Spread::unknown ? claim.spread : spread_of(*claim.size)};
}

}  // namespace gatherd::launch
