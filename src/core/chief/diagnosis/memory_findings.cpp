#include "core/chief/diagnosis/memory_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/wording.h"

namespace gatherd::core {
namespace {

std::uint64_t growth_of(const Seat& seat) {
  const std::uint64_t first = seat.first_resident;
  return first > 0 && seat.memory.resident > first ? seat.memory.resident - first : 0;
}

bool has_grown(const Seat& seat) { return growth_of(seat) > seat.first_resident / 4; }

}  // namespace

bool is_tight(const proto::Memory& memory) {
  return memory.limit > 0 && memory.used >= memory.limit - (memory.limit / 10);
}

std::string memory_text(const Seat& seat) {
  const proto::Memory& memory = seat.memory;
  if (!has_grown(seat) && !is_tight(memory)) return {};
  const std::string own =
      has_grown(seat) ? fmt::format("its memory grew from {} to {} in {}",
                                    size_text(seat.first_resident), size_text(memory.resident),
                                    duration_text(seat.last_heard - seat.first_resident_at))
                      : "its memory was " + size_text(memory.resident);
  return fmt::format("{}, with {} of its {}'s {} in use", own, size_text(memory.used),
                     memory.of_cgroup ? "cgroup" : "host", size_text(memory.limit));
}

Findings memory_findings(const Roster& roster) {
  constexpr std::size_t most_findings = 4;
  std::map<std::pair<std::string_view, std::uint64_t>, Ranks> by_limit;
  for (const Rank rank : roster.all()) {
    const Seat& seat = roster[rank];
    if (is_tight(seat.memory) && seat.state != SeatState::closed)
      by_limit[{seat.process.host, seat.memory.limit}].push_back(rank);
  }
  Findings findings;
  for (auto& [limit, ranks] : by_limit) {
    if (findings.size() == most_findings) break;
    const Rank largest = std::ranges::max(ranks, {}, [&](Rank r) { return growth_of(roster[r]); });
    const Seat& seat = roster[largest];
    if (has_grown(seat))
      std::erase_if(ranks,
                    [&](Rank rank) { return growth_of(roster[rank]) < growth_of(seat) / 2; });
    findings.push_back(
        {.kind = Finding::Kind::memory,
         .ranks = ranks,
         .step = seat.last_step(),
         .text = fmt::format("memory is nearly used up for {}: {}{}", roster.name(ranks),
                             ranks.size() > 1 ? "on " + roster.name(largest) + ", " : "",
                             memory_text(seat)),
         .is_fault = false,
         .cause = Cause::host_memory});
  }
  return findings;
}

}  // namespace gatherd::core
