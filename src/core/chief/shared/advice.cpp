#include "core/chief/shared/advice.h"

namespace gatherd::core {
namespace {

std::string_view advice_by_cause(const Finding& finding) {
  switch (finding.cause) {
    case Cause::gpu:
      return finding.is_certain
                 ? "Restart without this host, and have its GPU checked: see `nvidia-smi -q` and "
                   "the Xid lines of `dmesg`."
                 : "Look for Xid lines in `dmesg` on these hosts before you take any out of use.";
    case Cause::gpu_memory:
      return "Use a smaller batch or activation checkpointing, and see that no other process "
             "holds memory on that GPU.";
    case Cause::host_memory:
      return "Give the job more memory or shared memory, use fewer loader workers, or find what "
             "grows.";
    case Cause::disk:
      return "Check the free space, the quota and the mount of the file system that it uses.";
    case Cause::network:
      return "Check the links of these hosts, as with `ibstat`, and restart with NCCL_DEBUG=WARN.";
    case Cause::loader:
      return "Check the data and the storage that this rank's DataLoader reads; num_workers=0 "
             "shows the line.";
    default:
      return {};
  }
}

std::string_view advice_by_kind(const Finding& finding) {
  using Kind = Finding::Kind;
  switch (finding.kind) {
    case Kind::died:
    case Kind::raised:
      if (!finding.is_certain) return "Compare the last output of these ranks, the earliest first.";
      if (finding.cause == Cause::code) return "Fix this error, as a restart may well repeat it.";
      return "Read this rank's last output, and `dmesg` on its host.";
    case Kind::frozen:
      return "Check that the process was started, and that it and its host are alive and can be "
             "reached.";
    case Kind::stuck:
      return finding.is_certain
                 ? "See what it waits for with `gatherd status --stacks`; if it is meant to sleep "
                   "so long, raise stall_after."
                 : "Compare the ranks with `gatherd status --stacks`, and check what they share, "
                   "such as storage or the network.";
    case Kind::mismatch:
      return "Look for a branch or a batch count that differs between ranks, as all must make the "
             "same collectives in the same order.";
    case Kind::stopped:
      return "Resume from the last checkpoint when you want to go on.";
    case Kind::slow:
      return "Compare this rank's data, GPU clocks and host load with its peers'.";
    case Kind::diverged:
      return "Look for a seed, an update or a checkpoint that differs on this rank.";
    case Kind::nonfinite:
      return "Inspect this rank's batch at that step, and resume from an earlier checkpoint.";
    case Kind::spike:
      return "Inspect this rank's batch at that step, and see whether the curve recovers.";
    case Kind::busy:
      return "Wait, and see with `gatherd time` what such pauses cost.";
    case Kind::memory:
      break;
  }
  return "Find what grows, or give the job more memory.";
}

}  // namespace

std::string advice_on(const Finding& finding) {
  const std::string_view by_cause = advice_by_cause(finding);
  return std::string(by_cause.empty() ? advice_by_kind(finding) : by_cause);
}

}  // namespace gatherd::core
