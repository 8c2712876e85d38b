#include "launch/placement.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "launch/ancestry.h"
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
  /// Or else how many hosts there are.
  const char* hosts = nullptr;
  /// A plain sbatch script has a rank but no step, and is one process.
  bool rank_alone_is_normal = false;
};

constexpr Family own_family{"GATHERD_RANK", "GATHERD_WORLD_SIZE"};

/// The innermost first: under `srun torchrun` all local workers share one SLURM_PROCID.
constexpr std::array<Family, 7> launchers = {
    {{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
     {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"},
     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
     {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"},
     {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", nullptr, "FLUX_JOB_NNODES"},
     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", nullptr, "SLURM_STEP_NUM_NODES", true}}};

/// These launchers give a rank, and no size that can be relied on.
constexpr std::array<const char*, 3> lone_ranks = {"PALS_RANKID", "ALPS_APP_PE", "PMIX_RANK"};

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

Claim lone_rank_claim() {
  // A process that starts MPI by itself, as importing mpi4py does, becomes PMIx's rank 0.
  const bool started_mpi_itself =
      os::variable("OMPI_MCA_ess") == "singleton" ||
      os::variable("PMIX_NAMESPACE").value_or("").starts_with("singleton") ||
      std::ranges::count(os::environment_of(getpid()), "PMIX_RANK=0") == 0;
  for (const char* name : lone_ranks) {
    const auto rank = integer_variable(name);
    if (rank && (rank != 0 || name != lone_ranks.back() || !started_mpi_itself))
      return {rank, std::nullopt, name};
  }
  return {};
}

Claim surrounding_claim(const std::optional<Placement>& framework) {
  if (Claim own = claim_of(own_family); own.rank || own.size) return own;
  if (framework) return {framework->rank, framework->world_size, framework->source};
  for (const Family& family : launchers) {
    Claim claim = claim_of(family);
    if (family.rank_alone_is_normal && is_in_a_slurm_shell()) return {};
    // Scripts set RANK=-1 or WORLD_SIZE=1 to say that there is no job.
    if (claim.rank == -1 || (!claim.rank && claim.size == 1)) continue;
    if (claim.size || (claim.rank && !(family.rank_alone_is_normal && claim.rank == 0)))
      return claim;
  }
  const auto tf_config = os::variable("TF_CONFIG");
  return tf_config ? tf_config_claim(*tf_config) : lone_rank_claim();
}

Spread spread_of(std::int32_t world_size) {
  if (world_size == 1) return Spread::one_host;
  const std::string size = std::to_string(world_size);
  for (const Family& family : launchers) {
    if (os::variable(family.size) != size) continue;
    const bool by_nodes = family.local_size == nullptr;
    if (const auto count = os::variable(by_nodes ? family.hosts : family.local_size)) {
      return *count == (by_nodes ? "1" : size) ? Spread::one_host : Spread::several_hosts;
    }
  }
  for (const char* hosts : {"GROUP_WORLD_SIZE", "PET_NNODES", "NNODES"}) {
    if (os::variable(hosts).value_or("1") != "1") return Spread::several_hosts;
  }
  return Spread::unknown;
}

std::vector<std::string> variables_saying(Rank rank, std::int32_t size) {
  for (const Family& family : launchers) {
    if (os::variable(family.rank) == std::to_string(rank) &&
        os::variable(family.size) == std::to_string(size))
      return {fmt::format("{}={}", family.rank, rank), fmt::format("{}={}", family.size, size)};
  }
  return {};
}

std::optional<std::string> unique_launch_id(const std::string& source) {
  if (auto job = os::variable("GATHERD_JOB")) return clip(*job, limits::name_bytes);
  if (auto run = os::variable("TORCHELASTIC_RUN_ID")) return *run == "none" ? std::nullopt : run;
  // A process that starts MPI by itself, as importing mpi4py does, gets a namespace of its own.
  if (auto pmix = os::variable("PMIX_NAMESPACE"); pmix && os::variable("OMPI_COMM_WORLD_SIZE"))
    return pmix;
  const auto slurm_job = os::variable("SLURM_JOB_ID");
  const auto slurm_step = os::variable("SLURM_STEP_ID");
  if (!slurm_job || !slurm_step) return std::nullopt;
  // Ranks that are not the step's own tasks may be one of several launches in it.
  const auto port = source.starts_with("SLURM") ? std::nullopt : os::variable("MASTER_PORT");
  return clip(fmt::format("slurm-{}.{}{}", *slurm_job, *slurm_step, port ? "-" + *port : ""),
              limits::name_bytes);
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
  Claim claim{options.rank, options.world_size, from_arguments};
  if (!claim.size || (!claim.rank && claim.size != 1)) {
    const Claim around = surrounding_claim(framework);
    if (!claim.rank && !claim.size) {
      claim = around;
    } else if (!around.source.empty()) {
      claim = {claim.rank ? claim.rank : around.rank, claim.size ? claim.size : around.size,
               from_arguments + (", " + around.source)};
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
  const auto unique = unique_launch_id(claim.source);
  return {*claim.rank,
          *claim.size,
          claim.source,
          unique.value_or(rendezvous_id()),
          unique.has_value(),
          claim.spread != Spread::unknown ? claim.spread : spread_of(*claim.size),
          variables_saying(*claim.rank, *claim.size)};
}

std::string Placement::title() const {
  if (!guest) return fmt::format("rank {}", rank);
  return guest->empty() ? "guest" : "guest " + quote(*guest);
}

}  // namespace gatherd::launch
