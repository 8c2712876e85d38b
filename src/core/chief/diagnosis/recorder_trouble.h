#pragma once

#include <array>

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// What to tell people if ranks cannot read PyTorch's flight recorder, and else nothing.
inline std::string recorder_trouble_text(const Roster& roster) {
  // In the order of `RecorderTrouble`.
  constexpr std::array<std::string_view, 5> reasons = {
      "", "it is off; set TORCH_NCCL_TRACE_BUFFER_SIZE and TORCH_FR_BUFFER_SIZE to 2000",
      "it keeps over 50,000 entries", "this PyTorch has none of the functions that gatherd knows",
      "this PyTorch writes it in a form that gatherd does not know"};
  for (const Rank rank : roster.all()) {
    const proto::RecorderTrouble trouble = roster[rank].recorder_trouble;
    if (trouble == proto::RecorderTrouble::none) continue;
    return ("PyTorch's flight recorder cannot be read on rank " + std::to_string(rank) +
            ", so a hang in the job's own collectives may get no finding: ")
        .append(reasons[static_cast<std::size_t>(trouble)]);
  }
  return {};
}

}  // namespace gatherd::core
