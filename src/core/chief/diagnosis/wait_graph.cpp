#include "core/chief/diagnosis/wait_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using proto::JobCall;
using proto::JobGroup;

/// In rising order of rank.
using Reports = std::vector<std::pair<Rank, const JobGroup*>>;

bool is_open_collective(const JobCall& call) { return !call.is_finished && !call.peer; }

void add_waiter(Wait& wait, Rank rank, const JobCall& call, const Evidence& evidence) {
  const Seat& seat = evidence.roster[rank];
  wait.waiting.push_back(rank);
  wait.age = std::max<Duration>(
      wait.age, call.age + (seat.ending ? Duration() : evidence.now - seat.groups_at));
  wait.is_long = wait.is_long || call.age >= std::chrono::seconds(1);
}

void note_mismatch(Wait& wait, std::uint64_t number, const Reports& reports) {
  Factions calls;
  for (const auto& [rank, group] : reports) {
    const auto call = std::ranges::find_if(
        group->calls, [&](const JobCall& made) { return made.number == number && !made.peer; });
    if (call != group->calls.end())
      calls.add(rank, printable(call->name + (call->size.empty() ? "" : " of " + call->size)));
  }
  if (calls.agree()) return;
  wait.call = fmt::format("collective {} of group {}", number, printable(reports[0].second->label));
  wait.mismatch = calls.text();
  wait.awaited = calls.at_fault();
  wait.unknown.clear();
}

void note_absentees(Wait& wait, std::uint64_t number, const Ranks& members,
                    const Reports& reports) {
  auto report = reports.begin();
  for (const Rank rank : members) {
    while (report != reports.end() && report->first < rank) ++report;
    const bool has_told = report != reports.end() && report->first == rank;
    if (!has_told) wait.unknown.push_back(rank);
    if (!has_told || report->second->entered < number) wait.awaited.push_back(rank);
  }
}

void add_waits_of_group(const Reports& reports, const Evidence& evidence, std::vector<Wait>& out) {
  constexpr std::size_t most_waits = 8;
  const JobGroup& first = *reports[0].second;
  const std::string group_name = " of group " + printable(first.label);
  std::map<std::uint64_t, Wait> by_number;
  for (const auto& [rank, group] : reports) {
    for (const JobCall& call : group->calls) {
      if (call.is_finished || !call.peer || *call.peer >= evidence.roster.size()) continue;
      Wait& wait = out.emplace_back(Wait{printable(call.name) + group_name, {}, {*call.peer}});
      add_waiter(wait, rank, call, evidence);
    }
    const auto open = std::ranges::find_if(group->calls, is_open_collective);
    if (open == group->calls.end()) continue;
    Wait& wait = by_number[open->number];
    if (wait.waiting.empty())
      wait.call = fmt::format("{} {}{}", printable(open->name), open->number, group_name);
    add_waiter(wait, rank, *open, evidence);
  }
  if (by_number.empty()) return;
  const Ranks members = first.members.empty()
                            ? evidence.roster.all()
                            : proto::ranks_in(first.members, evidence.roster.size());
  std::size_t looked_at = 0;
  for (auto& [number, wait] : by_number) {
    if (++looked_at <= most_waits) {
      note_absentees(wait, number, members, reports);
    } else {
      wait.awaited = {out.back().waiting[0]};
    }
    // Later calls may differ only because of what went wrong in this one.
    if (looked_at == 1) note_mismatch(wait, number, reports);
    out.push_back(std::move(wait));
  }
}

}  // namespace

WaitGraph::WaitGraph(const Evidence& evidence)
    : waits_(evidence.rounds),
      wait_of_(evidence.roster.all().size()),
      wait_for_(evidence.roster.all().size()) {
  std::map<std::string_view, Reports> by_group;
  for (const Rank rank : evidence.roster.all()) {
    const auto& groups = evidence.roster[rank].vitals.groups;
    if (!groups) continue;
    for (const JobGroup& group : *groups) {
      Reports& reports = by_group[group.id];
      if (reports.empty() || reports.back().first != rank) reports.emplace_back(rank, &group);
    }
  }
  for (const auto& [id, reports] : by_group) add_waits_of_group(reports, evidence, waits_);
  for (const Wait& wait : waits_) {
    for (const Rank rank : wait.waiting) {
      if (wait_of_[rank] == nullptr || wait_of_[rank]->awaited.empty()) wait_of_[rank] = &wait;
    }
    for (const Rank rank : wait.awaited) {
      if (wait_for_[rank] == nullptr || wait_for_[rank]->age < wait.age) wait_for_[rank] = &wait;
    }
  }
}

std::vector<WaitGraph::Root> WaitGraph::roots() const {
  std::vector<Root> roots;
  for (Rank rank = 0; rank < std::ssize(wait_of_); ++rank) {
    const Wait* wait = wait_for_[rank];
    if (wait != nullptr && (wait_of_[rank] == nullptr || wait_of_[rank]->awaited.empty()))
      roots.push_back({rank, wait, !std::ranges::binary_search(wait->unknown, rank)});
  }
  return roots;
}

std::vector<std::pair<Rank, const Wait*>> WaitGraph::ring() const {
  std::vector<std::pair<Rank, const Wait*>> ring;
  for (Rank rank = 0; rank < std::ssize(wait_of_); ++rank) {
    if (wait_for_[rank] != nullptr && wait_of_[rank] != nullptr && !wait_of_[rank]->awaited.empty())
      ring.emplace_back(rank, wait_of_[rank]);
  }
  return ring;
}

}  // namespace gatherd::core
