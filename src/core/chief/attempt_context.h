#pragma once

#include "core/chief/effects.h"
#include "core/chief/latest_rows.h"
#include "core/chief/row_alerts.h"
#include "core/chief/stall_watch.h"

namespace gatherd::core {

/// What an attempt's collectives and its logged steps share.
struct AttemptContext {
  AttemptContext(Time now, ChiefContext& chief_context, AttemptNumber attempt,
                 std::int32_t world_size)
      : chief(chief_context),
        number(attempt),
        roster(world_size),
        latest(world_size),
        alerts(roster, chief.out),
        stall(now, chief.settings.stall_after) {}

  ChiefContext& chief;
  AttemptNumber number;
  Roster roster;
  LatestRows latest;
  RowAlerts alerts;
  StallWatch stall;
  /// Whether the attempt began under an earlier chief.
  bool resumed = false;

  void send(Rank rank, const proto::Message& message) {
    chief.out.send(roster[rank].peer, message);
  }
  void say(Severity severity, std::string text) { chief.out.say(severity, std::move(text)); }
};

}  // namespace gatherd::core
