#pragma once

#include <fmt/format.h>

#include <map>

#include "core/chief/diagnosis/verdict.h"
#include "core/chief/shared/effects.h"
#include "proto/codec.h"

namespace gatherd::test {

/// The evidence of a job whose ranks go through one program of collectives on a 2-D mesh.
class MeshJob {
 public:
  enum class Axis : std::uint8_t { row, column, world };

  MeshJob(Rank rows, Rank columns) : roster(rows * columns) {
    for (const Rank rank : roster.all()) {
      roster.set_state(rank, core::SeatState::connected);
      roster.outlet(rank).peer = std::to_string(rank);
      roster[rank].last_heard = roster[rank].groups_at = now;
      auto& groups = roster[rank].vitals.groups.emplace();
      groups.push_back(group("row", {rank / columns * columns, 1, columns}));
      groups.push_back(group("column", {rank % columns, columns, rows}));
      groups.push_back(group("world", {0, 1, rows * columns}));
    }
  }

  /// Every rank repeats `program` until it must wait. At its call number `at`, the rank `odd`
  /// stops, or with `skips` goes on to the next.
  void run(const std::vector<Axis>& program, Rank odd, std::size_t at, bool skips) {
    std::vector<std::size_t> next(roster.all().size());
    std::map<std::pair<std::string, std::uint64_t>, Ranks> arrivals;
    for (Ranks ready = roster.all(); !ready.empty();) {
      const Rank rank = ready.back();
      ready.pop_back();
      if (rank == odd && next[rank] == at && !skips) continue;
      if (rank == odd && next[rank] == at) ++next[rank];
      const Axis axis = program[next[rank]++ % program.size()];
      proto::JobGroup& group = group_of(rank, axis);
      group.calls = {{++group.entered, "all_reduce", "", false, std::chrono::seconds(40)}};
      Ranks& arrived = arrivals[{group.id, group.entered}];
      arrived.push_back(rank);
      if (std::ssize(arrived) < group.members[0].count) continue;
      for (const Rank member : arrived) {
        group_of(member, axis).calls[0].is_finished = true;
        ready.push_back(member);
      }
    }
  }

  proto::JobGroup& group_of(Rank rank, Axis axis) {
    auto& groups = roster[rank].vitals.groups;
    return (groups ? *groups : groups.emplace()).at(static_cast<std::size_t>(axis));
  }

  /// The rank ends with the facts that a Python rank would tell of `detail`.
  void end(Rank rank, core::Ending::Kind kind, const std::string& detail, core::Duration after) {
    using Origin = proto::ErrorFacts::Origin;
    proto::ErrorFacts facts;
    if (detail == "SIGTERM") {
      facts.origin = Origin::stop;
    } else if (detail.ends_with("by peer") || detail.starts_with("gloo/")) {
      facts.origin = Origin::peer;
    } else if (const std::size_t colon = detail.find(':'); colon != std::string::npos) {
      facts = {Origin::own, core::Cause::code, {detail.substr(0, colon)}};
    }
    roster[rank].ending = {kind, now + after, detail, facts};
    roster.set_state(rank, core::SeatState::failed);
    roster[rank].failure = "failed: " + detail;
  }

  [[nodiscard]] core::Findings causes(bool is_final = false) const {
    return core::find_causes({.now = now, .roster = roster, .asked = now, .is_final = is_final});
  }

  const core::Time now = core::Time() + std::chrono::hours(1);
  core::Roster roster;

 private:
  static proto::JobGroup group(std::string_view axis, proto::RankRun members) {
    const std::string name = fmt::format("{}{}", axis, members.first);
    return {name, name, {members}};
  }
};

/// The number of the survey that the chief has begun since the last call, if any.
inline std::optional<std::uint64_t> take_survey(core::Effects& out) {
  const auto sends = std::exchange(out.sends, {});
  if (sends.empty()) return std::nullopt;
  return std::get<proto::StackRequest>(proto::decode(sends[0].frame)).survey;
}

/// Such as "stuck 2", or "stuck 1? 2?" where it is one of them.
inline std::string gist(const core::Findings& findings) {
  std::string text;
  for (const core::Finding& finding : findings) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", finding.kind_name());
    for (const Rank rank : finding.ranks)
      text += fmt::format(" {}{}", rank, finding.is_certain ? "" : "?");
  }
  return text;
}

}  // namespace gatherd::test
