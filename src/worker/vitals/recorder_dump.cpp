#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "base/json.h"
#include "base/malformed.h"
#include "proto/wire_limits.h"
#include "worker/vitals/flight_recorder.h"

namespace gatherd::worker {
namespace {

/// The recorder writes its counters and its lists of ranks as strings.
std::int64_t number_in(std::string_view text) {
  std::int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc())
    throw Malformed("the recorder has no number where one belongs");
  return number;
}

Ranks ranks_of(const std::string& text) {
  const Value list = parse_json(text);
  Ranks ranks;
  for (const Value& item : list.as<List>()) {
    const auto rank = item.as<std::int64_t>();
    if (rank < 0 || rank >= limits::world_size) throw Malformed("the recorder has an odd rank");
    ranks.push_back(static_cast<Rank>(rank));
  }
  return ranks;
}

/// Such as "400 x Float", for the collectives in which all members must pass the same.
std::string size_of(const JsonFields& entry, std::string_view name) {
  constexpr std::array<std::string_view, 7> uniform = {
      "all_reduce",       "allreduce_coalesced", "broadcast",           "reduce",
      "_all_gather_base", "reduce_scatter",      "_reduce_scatter_base"};
  const List& types = entry.list("input_dtypes");
  if (std::ranges::find(uniform, name) == uniform.end() || types.empty()) return {};
  std::uint64_t total = 0;
  for (const Value& shape : entry.list("input_sizes")) {
    std::uint64_t elements = 1;
    for (const Value& extent : shape.as<List>())
      elements *= static_cast<std::uint64_t>(extent.as<std::int64_t>());
    total += elements;
  }
  return fmt::format("{} x {}", total, types[0].as<std::string>());
}

/// A name such as "recv 1<-0" ends with the peer's place in the group.
std::optional<Rank> peer_in(std::string_view name, const Ranks& members) {
  const std::size_t arrow = name.find_last_of("->");
  if (arrow == std::string_view::npos) return std::nullopt;
  const std::int64_t place = number_in(name.substr(arrow + 1));
  if (members.empty() && place < limits::world_size) return static_cast<Rank>(place);
  return place < std::ssize(members) ? std::optional(members[place]) : std::nullopt;
}

struct Listed {
  proto::JobGroup group;
  /// In the group's own order.
  Ranks members;
};

void add_call(proto::JobGroup& group, proto::JobCall call) {
  constexpr std::size_t most_calls = 4;
  auto& calls = group.calls;
  if (!call.peer) group.entered = std::max(group.entered, call.number);
  if (calls.size() == most_calls) calls.erase(calls.begin() + (calls[0].is_finished ? 0 : 1));
  calls.push_back(std::move(call));
}

}  // namespace

Motion motion_in(std::string_view dump) {
  // What comes before it lists every group's ranks, and may be long.
  const std::size_t start = dump.rfind("\"pg_status\"");
  if (start == std::string_view::npos) throw Malformed("the recorder has no pg_status");
  const Value tail = parse_json(std::string("{").append(dump.substr(start)));
  Motion all;
  for (const auto& [id, status] : JsonFields(tail).dict("pg_status")) {
    const JsonFields fields(status);
    const std::int64_t begun = number_in(fields.text("last_enqueued_collective"));
    const std::int64_t ended = number_in(fields.text("last_completed_collective"));
    all +=
        {static_cast<std::uint64_t>(begun) + static_cast<std::uint64_t>(ended) + 2, begun > ended};
  }
  return all;
}

proto::JobGroups groups_in(std::string_view dump, const std::string& backend, double now) {
  const Value content = parse_json(dump);
  const JsonFields fields(content);
  std::map<std::string, Listed> by_name;
  for (const auto& [key, config] : fields.dict("pg_config")) {
    const JsonFields group(config);
    const auto& name = key.as<std::string>();
    const std::string purpose = group.text("desc");
    Listed& listed = by_name[name];
    Ranks sorted = listed.members = ranks_of(group.text("ranks"));
    std::ranges::sort(sorted);
    sorted.erase(std::ranges::unique(sorted).begin(), sorted.end());
    listed.group = {fmt::format("{} {}", backend, name),
                    purpose.empty() || purpose == "undefined" ? name : purpose,
                    proto::runs_of(sorted)};
  }
  const List& entries = fields.list("entries");
  const auto is_finished = [](const Value& entry) {
    return JsonFields(entry).flag("retired") || JsonFields(entry).text("state") == "completed";
  };
  const auto last_finished =
      std::ranges::find_if(entries.rbegin(), entries.rend(), is_finished).base();
  for (auto item = entries.begin(); item != entries.end(); ++item) {
    const JsonFields entry(*item);
    const List& names = entry.list("process_group");
    const auto listed = names.empty() ? by_name.end() : by_name.find(names[0].as<std::string>());
    if (listed == by_name.end()) continue;
    const std::string full_name = entry.text("profiling_name");
    const std::string name = full_name.substr(full_name.find(':') + 1);
    const double age = std::clamp(now - (entry.number("time_created_ns") / 1e9), 0.0, 1e9);
    proto::JobCall call{.number = static_cast<std::uint64_t>(entry.integer("collective_seq_id")),
                        .name = name,
                        .size = size_of(entry, name),
                        .is_finished = is_finished(*item),
                        .age = std::chrono::milliseconds(static_cast<std::int64_t>(1000 * age))};
    if (entry.flag("is_p2p")) {
      // A send that nobody waits on stays unfinished, though the rank has long moved on.
      if (item < last_finished) continue;
      call.peer = peer_in(name, listed->second.members);
      if (!call.peer) continue;
    }
    add_call(listed->second.group, std::move(call));
  }
  proto::JobGroups groups;
  for (auto& [name, listed] : by_name) groups.push_back(std::move(listed.group));
  return groups;
}

}  // namespace gatherd::worker
