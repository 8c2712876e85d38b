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

/// A name such as "recv 1<-0" ends with the peer's place in the group. For "recv 1<-?", which is
/// from any source, this returns the rank itself.
std::optional<Rank> peer_in(std::string_view name, const Ranks& members) {
  const std::size_t before = name.ends_with('?') ? name.find(' ') : name.find_last_of("->");
  if (before == std::string_view::npos) return std::nullopt;
  std::uint32_t place = 0;
  if (std::from_chars(name.data() + before + 1, name.data() + name.size(), place).ec != std::errc())
    return std::nullopt;
  if (members.empty() && place < limits::world_size) return static_cast<Rank>(place);
  return place < members.size() ? std::optional(members[place]) : std::nullopt;
}

struct Listed {
  proto::JobGroup group;
  /// In the group's own order.
  Ranks members;
  // Positions among the entries, in rising order.
  std::vector<std::size_t> collectives{};
  std::vector<std::size_t> sends_and_receives{};
};

std::map<std::string, Listed> listed_groups(const JsonFields& dump, const std::string& backend) {
  std::map<std::string, Listed> by_name;
  for (const auto& [key, config] : dump.dict("pg_config")) {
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
  return by_name;
}

/// Picks the calls that tell where a rank is from its recorder's entries.
class Entries {
 public:
  Entries(const JsonFields& dump, double now)
      : entries_(dump.list("entries")), statuses_(dump.dict("pg_status")), now_(now) {
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (is_finished(i)) finished_end_ = i + 1;
    }
  }

  void sort_into(std::map<std::string, Listed>& by_name) const {
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const List& names = at(i).list("process_group");
      const auto found = names.empty() ? by_name.end() : by_name.find(names[0].as<std::string>());
      if (found == by_name.end()) continue;
      Listed& listed = found->second;
      (at(i).flag("is_p2p") ? listed.sends_and_receives : listed.collectives).push_back(i);
    }
  }

  /// Fills in the group. Returns the position of each of its calls.
  std::vector<std::size_t> describe(Listed& listed) const {
    constexpr std::size_t most_finished = 4;
    std::map<std::size_t, proto::JobCall> chosen;
    const std::size_t ordered_end = end_of_finished_in_order(listed);
    add_sends_and_receives(listed, ordered_end, chosen);
    // The parts of a batch share a number, and the last stands for the batch.
    std::map<std::uint64_t, std::size_t> by_number;
    for (const std::size_t i : listed.collectives) by_number[number_of(i)] = i;
    // The two oldest that are unfinished, and the newest, as completion may be noticed late.
    std::size_t room = 2;
    for (const auto& [number, i] : by_number) {
      listed.group.entered = number;
      if (i < ordered_end || is_finished(i)) continue;
      if (room > 0 || number == by_number.rbegin()->first) chosen[i] = call_at(i, false);
      if (room > 0) --room;
    }
    if (!chosen.empty() && at(chosen.begin()->first).has("timeout_ms")) {
      listed.group.timeout =
          std::chrono::milliseconds(at(chosen.begin()->first).integer("timeout_ms", INT64_MIN));
    }
    room = std::min(most_finished, limits::calls_per_job_group - chosen.size());
    for (auto last = by_number.rbegin(); last != by_number.rend() && room > 0; ++last) {
      if (last->second >= ordered_end && !is_finished(last->second)) continue;
      chosen[last->second] = call_at(last->second, true);
      --room;
    }
    std::vector<std::size_t> positions;
    for (auto& [i, call] : chosen) {
      positions.push_back(i);
      listed.group.calls.push_back(std::move(call));
    }
    return positions;
  }

 private:
  [[nodiscard]] JsonFields at(std::size_t i) const { return JsonFields(entries_[i]); }
  [[nodiscard]] bool is_of(std::size_t i, std::string_view backend) const {
    return at(i).text("profiling_name").starts_with(backend);
  }
  [[nodiscard]] std::uint64_t number_of(std::size_t i) const {
    return static_cast<std::uint64_t>(at(i).integer("collective_seq_id"));
  }

  /// The older NCCL backend also retires a call that has timed out. Others have no state to tell.
  [[nodiscard]] bool is_finished(std::size_t i) const {
    return at(i).text("state") == "completed" || (at(i).flag("retired") && !is_of(i, "nccl:"));
  }

  /// The older NCCL backend never marks the parts of a batch as finished. It works through a
  /// group's calls in order, though, so all before the returned position have finished.
  [[nodiscard]] std::size_t end_of_finished_in_order(const Listed& listed) const {
    std::vector<std::size_t> all;
    std::ranges::merge(listed.collectives, listed.sends_and_receives, std::back_inserter(all));
    if (all.empty() || !is_of(all[0], "nccl:")) return 0;
    const auto counter_of = [&](std::size_t i) {
      return at(i).integer(at(i).flag("is_p2p") ? "p2p_seq_id" : "collective_seq_id");
    };
    // A dump of unfinished entries alone lacks the entry that ends a batch, but has its counter.
    std::int64_t completed = -1;
    const Value* status = at(all[0]).has("pg_id")
                              ? statuses_.find(std::to_string(at(all[0]).integer("pg_id")))
                              : nullptr;
    if (status != nullptr && (listed.collectives.empty() || listed.sends_and_receives.empty())) {
      completed = number_in(JsonFields(*status).text("last_completed_collective"));
      if (completed > counter_of(all.back())) completed = -1;
    }
    const auto last = std::ranges::find_if(all.rbegin(), all.rend(), [&](std::size_t i) {
      return is_finished(i) || (completed >= 0 && counter_of(i) <= completed);
    });
    return last == all.rend() ? 0 : *last + 1;
  }

  void add_sends_and_receives(const Listed& listed, std::size_t ordered_end,
                              std::map<std::size_t, proto::JobCall>& chosen) const {
    constexpr std::size_t most = 4;
    for (const std::size_t i : listed.sends_and_receives) {
      if (chosen.size() == most) return;
      if (i < ordered_end || is_finished(i)) continue;
      proto::JobCall call = call_at(i, false);
      // One that nobody waits on may stay unfinished, though the rank has long moved on.
      if (i < finished_end_ && (is_of(i, "gloo:") || call.name.starts_with("send"))) continue;
      call.peer = peer_in(call.name, listed.members);
      const auto is_alike = [&](const auto& other) { return other.second.name == call.name; };
      if (call.peer && std::ranges::none_of(chosen, is_alike)) chosen[i] = std::move(call);
    }
  }

  [[nodiscard]] proto::JobCall call_at(std::size_t i, bool has_finished) const {
    const std::string full_name = at(i).text("profiling_name");
    const std::string name = full_name.substr(full_name.find(':') + 1);
    const double age = std::clamp(now_ - (at(i).number("time_created_ns") / 1e9), 0.0, 1e9);
    return {.number = number_of(i),
            .name = name,
            .size = size_of(at(i), name),
            .is_finished = has_finished,
            .age = std::chrono::milliseconds(static_cast<std::int64_t>(1000 * age))};
  }

  const List& entries_;
  const Dict& statuses_;
  double now_;
  /// One past the last entry that has finished.
  std::size_t finished_end_ = 0;
};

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
    // Sends and collectives count apart, so either number may be the larger.
    all +=
        {static_cast<std::uint64_t>(begun) + static_cast<std::uint64_t>(ended) + 2, begun != ended};
  }
  return all;
}

proto::JobGroups groups_in(std::string_view dump, const std::string& backend, double now) {
  const Value content = parse_json(dump);
  return groups_in(JsonFields(content), backend, now);
}

proto::JobGroups groups_in(const JsonFields& dump, const std::string& backend, double now) {
  std::map<std::string, Listed> by_name = listed_groups(dump, backend);
  const Entries entries(dump, now);
  entries.sort_into(by_name);
  std::map<std::size_t, proto::JobCall*, std::greater<>> newest_first;
  for (auto& [name, listed] : by_name) {
    const std::vector<std::size_t> positions = entries.describe(listed);
    for (std::size_t i = 0; i < positions.size(); ++i)
      newest_first[positions[i]] = &listed.group.calls[i];
  }
  // The ages must give the order of calls that were enqueued within one millisecond.
  std::chrono::milliseconds least{};
  for (const auto& [position, call] : newest_first) {
    call->age = std::max(call->age, least);
    least = call->age + std::chrono::milliseconds(1);
  }
  proto::JobGroups groups;
  for (auto& [name, listed] : by_name) groups.push_back(std::move(listed.group));
  return groups;
}

}  // namespace gatherd::worker
