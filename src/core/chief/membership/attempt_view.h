#pragma once

#include "core/chief/membership/roster.h"
#include "core/chief/shared/budget.h"
#include "core/chief/shared/settings.h"
#include "core/reduce/combiner.h"

namespace gatherd::core {

/// What rounds and steps tell the rest of their attempt.
class AttemptListener {
 public:
  AttemptListener() = default;
  AttemptListener(const AttemptListener&) = delete;
  AttemptListener& operator=(const AttemptListener&) = delete;
  virtual ~AttemptListener() = default;

  /// A rank has made a call.
  virtual void note_advance(Time now) = 0;
  virtual void note_refusal(Time now, const std::string& what) = 0;
  /// Returns the update that takes the row to the record.
  virtual Ticket publish(Time now, SharedRow row, const std::vector<SectionTimes>& timers) = 0;
  /// An ack is about to go to `rank`, and rows of up to `max_bytes` may go with it.
  virtual void share_latest_rows(Rank rank, std::size_t max_bytes) = 0;
};

/// All that rounds or steps see of their attempt. They read who its members are, and change none.
struct AttemptView {
  AttemptNumber number;
  const Roster& roster;
  const ChiefSettings& settings;
  /// For their own payloads, in all attempts.
  Budget& memory;
  Effects& out;
  AttemptListener& listener;

  void send(Rank rank, const proto::Message& message) const {
    out.send(roster[rank].peer, message);
  }
};

}  // namespace gatherd::core
