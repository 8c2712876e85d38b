#include "core/chief/diagnosis/wait_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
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

/// Whether no member can finish it before all have entered it. A broadcast's root, for one, can.
bool needs_all_members(const JobCall& call) {
  constexpr std::array<std::string_view, 8> words = {"all_reduce",     "allreduce",  "all_gather",
                                                     "allgather",      "all_to_all", "alltoall",
                                                     "reduce_scatter", "barrier"};
  return std::ranges::any_of(
      words, [&](std::string_view word) { return call.name.find(word) != std::string::npos; });
}

/// NCCL's watchdog looks once a second.
constexpr std::chrono::milliseconds time_to_settle{1500};

/// A rank that is exiting no longer looks at its recorder.
bool is_settled(const Seat& seat) {
  return seat.vitals.idle >= time_to_settle && !seat.vitals.is_exiting && !has_told_too_early(seat);
}

/// The number of the last collective before which the rank has none unfinished.
std::uint64_t finished_in(const JobGroup& group) {
  const auto open = std::ranges::find_if(group.calls, is_open_collective);
  return open == group.calls.end() ? group.entered : std::max<std::uint64_t>(open->number, 1) - 1;
}

/// A rank's oldest unfinished call, of any group.
struct Head {
  const JobGroup* group = nullptr;
  const JobCall* call = nullptr;
};

Head head_of(const Seat& seat) {
  Head head;
  if (!seat.vitals.groups) return head;
  for (const JobGroup& group : *seat.vitals.groups) {
    for (const JobCall& call : group.calls) {
      if (!call.is_finished && (head.call == nullptr || head.call->age < call.age))
        head = {&group, &call};
    }
  }
  return head;
}

const JobCall* collective_in(const JobGroup& group, std::uint64_t number) {
  const auto call = std::ranges::find_if(
      group.calls, [&](const JobCall& made) { return made.number == number && !made.peer; });
  return call != group.calls.end() ? &*call : nullptr;
}

void note_mismatch(Wait& wait, std::uint64_t number, const Reports& reports) {
  Factions calls;
  for (const auto& [rank, group] : reports) {
    if (const JobCall* call = collective_in(*group, number))
      calls.add(rank, printable(call->name + (call->size.empty() ? "" : " of " + call->size)));
  }
  if (calls.agree()) return;
  wait.call = fmt::format("collective {} of group {}", number, printable(reports[0].second->label));
  wait.mismatch = calls.text();
  wait.awaited = calls.at_fault();
  wait.unknown.clear();
}

/// The waits in the job's own collectives.
class JobWaits {
 public:
  JobWaits(const Evidence& evidence, std::vector<Wait>& out)
      : evidence_(evidence), roster_(evidence.roster), out_(out) {
    std::map<std::string_view, Reports> by_group;
    for (const Rank rank : roster_.all()) {
      heads_.push_back(head_of(roster_[rank]));
      const auto& groups = roster_[rank].vitals.groups;
      if (!groups) continue;
      for (const JobGroup& group : *groups) {
        Reports& reports = by_group[group.id];
        if (reports.empty() || reports.back().first != rank) reports.emplace_back(rank, &group);
      }
    }
    for (const auto& [id, reports] : by_group) {
      add_sends_and_receives(reports);
      add_collectives(reports);
      add_newest_if_it_differs(reports);
    }
  }

  // Positions in `out`.
  std::vector<std::size_t> jams;
  std::vector<std::size_t> finished_by_a_peer;

 private:
  [[nodiscard]] Ranks members_of(const JobGroup& group) const {
    return group.members.empty() ? roster_.all() : proto::ranks_in(group.members, roster_.size());
  }

  [[nodiscard]] Duration age_of(Rank rank, const JobCall& call) const {
    const Seat& seat = roster_[rank];
    return call.age + (seat.ending ? Duration() : evidence_.now - seat.groups_at);
  }

  void add_waiter(Wait& wait, Rank rank, const JobCall& call) const {
    wait.waiting.push_back(rank);
    const Duration age = age_of(rank, call);
    wait.age = std::max(wait.age, age);
    wait.since_last_entry = std::min(wait.since_last_entry, age);
    wait.is_long = wait.is_long || call.age >= std::chrono::seconds(1) || is_settled(roster_[rank]);
  }

  /// The last to enter may have answered before it did so, or after it had finished.
  void note_last_entry(Wait& wait, std::uint64_t number, const Reports& reports) const {
    for (const auto& [rank, group] : reports) {
      const JobCall* call = collective_in(*group, number);
      if (call == nullptr && group->entered >= number) continue;
      wait.since_last_entry =
          std::min(wait.since_last_entry, age_of(rank, call != nullptr ? *call : JobCall()));
    }
  }

  /// Whether a send and its receive are at the heads of both queues. On Gloo, their tags may
  /// differ.
  [[nodiscard]] bool is_met_by_its_peer(Rank rank, const JobCall& call) const {
    const Head& own = heads_[rank];
    const Head& other = heads_[call.peer.value_or(rank)];
    return own.call == &call && other.call != nullptr && other.call->peer == rank &&
           other.group->id == own.group->id && !own.group->id.starts_with("gloo") &&
           call.name.starts_with("send") != other.call->name.starts_with("send") &&
           is_settled(roster_[rank]) && is_settled(roster_[call.peer.value_or(rank)]);
  }

  void add_sends_and_receives(const Reports& reports) {
    constexpr int most_from_any = 8;
    int from_any = 0;
    for (const auto& [rank, group] : reports) {
      for (const JobCall& call : group->calls) {
        if (call.is_finished || !call.peer || *call.peer >= roster_.size()) continue;
        Wait wait{printable(call.name + " of group " + group->label), {}, {*call.peer}};
        if (*call.peer == rank && ++from_any <= most_from_any) {
          wait.awaited = members_of(*group);
          std::erase(wait.awaited, rank);
        }
        if (*call.peer == rank || !roster_[*call.peer].vitals.groups) wait.unknown = wait.awaited;
        add_waiter(wait, rank, call);
        if (is_met_by_its_peer(rank, call)) {
          if (*call.peer < rank) continue;
          add_waiter(wait, *call.peer, *heads_[*call.peer].call);
          wait.awaited.clear();
          jams.push_back(out_.size());
        }
        out_.push_back(std::move(wait));
      }
    }
  }

  void note_absentees(Wait& wait, std::uint64_t number, const Ranks& members,
                      const Reports& reports) const {
    auto report = reports.begin();
    for (const Rank rank : members) {
      while (report != reports.end() && report->first < rank) ++report;
      const bool has_told = report != reports.end() && report->first == rank;
      if (!has_told) wait.unknown.push_back(rank);
      if (!has_told || report->second->entered < number ||
          (is_settled(roster_[rank]) && finished_in(*report->second) + 1 < number))
        wait.awaited.push_back(rank);
    }
  }

  /// Calls on other streams may overtake a rank's head, so this counts only if all have enqueued.
  void note_those_with_older_calls(Wait& wait, const JobGroup& group) const {
    for (const Rank rank : wait.waiting) {
      const Head& head = heads_[rank];
      if (is_settled(roster_[rank]) && (head.group->id != group.id || head.call->peer))
        wait.awaited.push_back(rank);
    }
    if (wait.awaited.size() == wait.waiting.size()) return;
    std::erase_if(wait.waiting,
                  [&](Rank rank) { return std::ranges::binary_search(wait.awaited, rank); });
  }

  void add_collectives(const Reports& reports) {
    constexpr std::size_t most_waits = 8;
    const JobGroup& first = *reports[0].second;
    std::uint64_t finished = 0;
    for (const auto& [rank, group] : reports) finished = std::max(finished, finished_in(*group));
    std::map<std::uint64_t, std::pair<Wait, const JobCall*>> by_number;
    for (const auto& [rank, group] : reports) {
      const auto open = std::ranges::find_if(group->calls, is_open_collective);
      if (open == group->calls.end()) continue;
      const bool is_stale =
          open->number <= finished && needs_all_members(*open) && !is_settled(roster_[rank]);
      if (is_stale && group->entered <= finished) continue;
      auto& [wait, call] = by_number[is_stale ? finished + 1 : open->number];
      if (call == nullptr || !is_stale) call = &*open;
      add_waiter(wait, rank, *open);
    }
    if (by_number.empty()) return;
    const Ranks members = members_of(first);
    std::size_t looked_at = 0;
    for (auto& [number, entry] : by_number) {
      auto& [wait, call] = entry;
      wait.call = printable(fmt::format("{} {} of group {}",
                                        call->number == number ? call->name : "collective", number,
                                        first.label));
      const bool is_over = number <= finished && needs_all_members(*call);
      if (++looked_at > most_waits) {
        wait.awaited = {out_.back().waiting[0]};
      } else if (!is_over) {
        note_absentees(wait, number, members, reports);
        if (wait.awaited.empty()) note_those_with_older_calls(wait, first);
      }
      if (wait.awaited.empty()) note_last_entry(wait, number, reports);
      // Later calls may differ only because of what went wrong in this one.
      if (looked_at == 1) note_mismatch(wait, number, reports);
      if (wait.awaited.empty() && is_over) finished_by_a_peer.push_back(out_.size());
      if (wait.awaited.empty() && number > finished && wait.is_long && wait.waiting.size() > 1)
        jams.push_back(out_.size());
      out_.push_back(std::move(wait));
    }
  }

  /// If a mismatch ends a job at once, the calls before it still seem to be unfinished.
  void add_newest_if_it_differs(const Reports& reports) {
    const std::uint64_t number = reports[0].second->entered;
    Wait wait;
    for (const auto& [rank, group] : reports) {
      const auto newest = std::ranges::find_if(group->calls, [&](const JobCall& call) {
        return call.number == number && is_open_collective(call);
      });
      if (newest == group->calls.end() || group->entered != number || is_settled(roster_[rank]))
        return;
      add_waiter(wait, rank, *newest);
    }
    note_mismatch(wait, number, reports);
    if (!wait.mismatch.empty()) out_.push_back(std::move(wait));
  }

  const Evidence& evidence_;
  const Roster& roster_;
  std::vector<Wait>& out_;
  /// By rank.
  std::vector<Head> heads_;
};

bool is_sure_of(const Wait& wait, Rank rank) {
  return !std::ranges::binary_search(wait.unknown, rank);
}

}  // namespace

bool has_told_too_early(const Seat& seat) {
  return seat.vitals.groups && !seat.vitals.is_exiting && seat.vitals.idle >= time_to_settle &&
         seat.groups_at - seat.idle_since < time_to_settle;
}

WaitGraph::WaitGraph(const Evidence& evidence)
    : waits_(evidence.rounds),
      wait_of_(evidence.roster.all().size()),
      wait_for_(evidence.roster.all().size()),
      is_jammed_(evidence.roster.all().size()) {
  const JobWaits job(evidence, waits_);
  for (const Wait& wait : waits_) {
    for (const Rank rank : wait.waiting) {
      if (wait_of_[rank] == nullptr || wait_of_[rank]->awaited.empty()) wait_of_[rank] = &wait;
    }
    for (const Rank rank : wait.awaited) {
      const Wait*& best = wait_for_[rank];
      if (best == nullptr || std::pair(is_sure_of(*best, rank), best->age) <
                                 std::pair(is_sure_of(wait, rank), wait.age))
        best = &wait;
    }
  }
  for (const std::size_t jam : job.jams) {
    for (const Rank rank : waits_[jam].waiting) {
      if (!is_settled(evidence.roster[rank])) continue;
      wait_of_[rank] = &waits_[jam];
      is_jammed_[rank] = true;
    }
  }
  for (const std::size_t over : job.finished_by_a_peer) {
    for (const Rank rank : waits_[over].waiting) {
      wait_of_[rank] = &waits_[over];
      is_jammed_[rank] = false;
    }
  }
  // It has gone on, whatever its recorder had not yet noticed.
  for (const Rank rank : evidence.roster.ranks_that_are(SeatState::closed)) {
    wait_of_[rank] = nullptr;
    is_jammed_[rank] = false;
  }
}

std::vector<WaitGraph::Root> WaitGraph::roots() const {
  std::vector<Root> roots;
  for (Rank rank = 0; rank < std::ssize(wait_of_); ++rank) {
    const Wait* wait = wait_for_[rank];
    if (wait == nullptr || is_jammed_[rank]) continue;
    if (wait_of_[rank] == nullptr || wait_of_[rank]->awaited.empty())
      roots.push_back({rank, wait, is_sure_of(*wait, rank)});
  }
  return roots;
}

std::vector<std::pair<Rank, const Wait*>> WaitGraph::ring() const {
  std::vector<std::pair<Rank, const Wait*>> ring;
  if (std::ranges::find(is_jammed_, true) != is_jammed_.end()) return ring;
  for (Rank rank = 0; rank < std::ssize(wait_of_); ++rank) {
    if (wait_for_[rank] != nullptr && wait_of_[rank] != nullptr && !wait_of_[rank]->awaited.empty())
      ring.emplace_back(rank, wait_of_[rank]);
  }
  return ring;
}

}  // namespace gatherd::core
