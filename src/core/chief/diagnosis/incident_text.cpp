#include "core/chief/diagnosis/incident_text.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

Dict group_to_dict(const proto::JobGroup& group) {
  List calls;
  for (const proto::JobCall& call : group.calls) {
    Dict made{{"call", call.name},
              {call.peer ? "peer" : "number", call.peer ? Value(*call.peer) : Value(call.number)},
              {"finished", call.is_finished},
              {"age", Seconds(call.age).count()}};
    if (!call.size.empty()) made.append("size", call.size);
    calls.emplace_back(std::move(made));
  }
  return {{"group", group.label}, {"entered", group.entered}, {"calls", std::move(calls)}};
}

Dict evidence_of(Rank rank, const Seat& seat) {
  Dict object{{"rank", rank}, {"host", seat.process.host}, {"last_call", seat.last_call}};
  if (!seat.failure.empty()) object.append("failure", seat.failure);
  if (seat.ending && !seat.ending->facts.classes.empty())
    object.append("error", proto::to_dict(seat.ending->facts));
  if (seat.place) object.append("place", proto::to_dict(*seat.place));
  for (const auto& [key, value] : seat.progress()) object.append(key, value);
  const auto& told = seat.vitals.groups ? seat.vitals.groups : seat.earlier_groups;
  if (!told) return object;
  List groups;
  for (const proto::JobGroup& group : *told) groups.emplace_back(group_to_dict(group));
  object.append("collectives", std::move(groups));
  return object;
}

/// A line for each, while `text` is below `most_bytes`. Returns how many are left out.
template <class Items, class Convert>
std::size_t append_lines(std::string& text, std::size_t most_bytes, const Items& items,
                         Convert convert) {
  std::size_t left = items.size();
  for (const auto& item : items) {
    const std::string line = to_json(convert(item));
    if (text.size() + line.size() > most_bytes) break;
    text.append(left-- == items.size() ? "\n " : ",\n ").append(line);
  }
  return left;
}

}  // namespace

std::string incident_text(const AttemptHeader& header, double time, const Roster& roster,
                          const StackSurvey& stacks) {
  constexpr std::size_t most_bytes = 8 * limits::mib;
  std::string text = to_json(Dict{{"attempt", header.number},
                                  {"time", std::round(time * 1000) / 1000},
                                  {"findings", to_list(header.findings)}});
  text.back() = ',';
  text += "\n\"stacks\":[";
  append_lines(text, most_bytes * 3 / 4, stacks.answers(roster),
               [](const StackSurvey::Answer& answer) { return answer.to_dict(); });
  text += "],\n\"ranks\":[";
  Ranks ranks = roster.all();
  if (!header.findings.empty()) {
    std::ranges::stable_partition(ranks, [&](Rank rank) {
      return std::ranges::binary_search(header.findings[0].ranks, rank);
    });
  }
  // Each takes some microseconds, in which no rank of a large job can be told of the failure.
  constexpr std::size_t most_ranks = 8192;
  ranks.resize(std::min(ranks.size(), most_ranks));
  const std::size_t left_out = roster.all().size() - ranks.size() +
                               append_lines(text, most_bytes - 100, ranks, [&](Rank rank) {
                                 return evidence_of(rank, roster[rank]);
                               });
  return text + "],\n\"ranks_left_out\":" + std::to_string(left_out) + "}\n";
}

}  // namespace gatherd::core
