#include "daemon/dumps/dumped_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/malformed.h"
#include "base/text.h"
#include "core/chief/diagnosis/verdict.h"
#include "core/wording.h"
#include "worker/vitals/flight_recorder.h"

namespace gatherd::cli {
namespace {

/// A dump does not say when it was made. Its file's time is too late if the file was copied, but
/// no call stays open for longer than its timeout.
double time_of(const JsonFields& dump) {
  double time = dump.number("written");
  double newest = 0;
  for (const Value& item : dump.list("entries")) {
    const JsonFields entry(item);
    newest = entry.number("time_created_ns") / 1e9;
    if (entry.has("timeout_ms") && entry.text("state") != "completed" && !entry.flag("retired"))
      time = std::min(time, newest + (entry.number("timeout_ms") / 1000));
  }
  return std::max(time, newest);
}

std::uint64_t number_of(const std::string& text) {
  return std::strtoull(text.c_str(), nullptr, 10);
}

/// A dump of unfinished entries alone shows only by its counters how far the other groups have
/// come. They are listed by a number of the rank's own, which rises as the groups' names do.
std::map<std::string, std::uint64_t> counters_in(const JsonFields& dump) {
  std::map<std::uint64_t, std::string> names;
  for (const auto& [name, config] : dump.dict("pg_config"))
    names[number_of(name.as<std::string>())] = name.as<std::string>();
  std::map<std::uint64_t, std::uint64_t> counters;
  for (const auto& [id, status] : dump.dict("pg_status")) {
    counters[number_of(id.as<std::string>())] =
        number_of(JsonFields(status).text("last_completed_collective"));
  }
  const List& entries = dump.list("entries");
  const auto is_finished = [](const Value& entry) {
    return JsonFields(entry).text("state") == "completed";
  };
  if (names.size() != counters.size() || names.size() != dump.dict("pg_config").size() ||
      entries.empty() || std::ranges::any_of(entries, is_finished))
    return {};
  // All but the older NCCL backend count from 0.
  const bool counts_from_1 = JsonFields(entries[0]).text("profiling_name").starts_with("nccl:");
  std::map<std::string, std::uint64_t> by_id;
  auto counter = counters.begin();
  for (const auto& [number, name] : names)
    by_id["dump " + name] = (counter++)->second + (counts_from_1 ? 0 : 1);
  return by_id;
}

}  // namespace

void DumpedJob::add(Rank rank, const JsonFields& dump) {
  Dumped dumped{worker::groups_in(dump, "dump", time_of(dump)), counters_in(dump),
                printable(clip(dump.text("place"), 200))};
  Rank size = std::max(size_, rank + 1);
  for (const proto::JobGroup& group : dumped.groups) {
    if (group.members.empty()) continue;
    const proto::RankRun& last = group.members.back();
    size = std::max(size, last.first + (last.stride * (last.count - 1)) + 1);
    if (!group.calls.empty() &&
        !std::ranges::binary_search(proto::ranks_in(group.members, size), rank))
      throw Malformed("it has calls of a group that the rank in its name is not in");
  }
  size_ = size;
  ranks_[rank] = std::move(dumped);
}

Ranks DumpedJob::missing() const {
  Ranks ranks;
  for (Rank rank = 0; rank < size_; ++rank) {
    if (!has(rank)) ranks.push_back(rank);
  }
  return ranks;
}

core::Findings DumpedJob::findings() const {
  constexpr std::chrono::hours long_ago{1};
  const core::Time now = core::Time() + long_ago;
  std::map<std::string_view, std::uint64_t> furthest;
  for (const auto& [rank, dumped] : ranks_) {
    for (const proto::JobGroup& group : dumped.groups)
      furthest[group.id] = std::max(furthest[group.id], group.entered);
  }
  core::Roster roster(size_);
  for (const Rank rank : roster.all()) {
    roster.set_state(rank, core::SeatState::connected);
    roster[rank].last_heard = roster[rank].groups_at = now;
  }
  for (const auto& [rank, dumped] : ranks_) {
    roster[rank].vitals.idle = long_ago;
    roster[rank].idle_since = roster[rank].groups_at - long_ago;
    for (proto::JobGroup& group : roster[rank].vitals.groups.emplace(dumped.groups)) {
      const auto counted = dumped.counted.find(group.id);
      // A counter that is beyond every entry has counted sends and receives.
      if (group.entered == 0 && counted != dumped.counted.end() &&
          counted->second <= furthest[group.id])
        group.entered = counted->second;
    }
  }
  core::Findings findings =
      core::find_causes({.now = now, .roster = roster, .asked = now, .is_final = true});
  for (core::Finding& finding : findings) {
    const Rank first = finding.ranks[0];
    // The usual advice is to look at the stacks, which only gatherd's own jobs have.
    if (finding.kind == core::Finding::Kind::stuck) {
      finding.advice = fmt::format("Read the output of {}, and the kernel's log on {}.",
                                   core::ranks_text(finding.ranks),
                                   finding.ranks.size() == 1 ? "its host" : "their hosts");
    }
    if (!has(first)) {
      finding.text += fmt::format("; rank {} has left no dump that can be read", first);
    } else if (const std::string& place = ranks_.at(first).place; !place.empty()) {
      finding.text += fmt::format("; rank {} made its last call in {}", first, place);
    }
  }
  return findings;
}

}  // namespace gatherd::cli
