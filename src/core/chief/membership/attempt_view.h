#pragma once

#include "core/chief/membership/guest_list.h"
#include "core/chief/membership/roster.h"
#include "core/chief/shared/budget.h"
#include "core/chief/shared/settings.h"
#include "core/reduce/combined.h"
#include "core/reduce/key_rules.h"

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
  virtual void note_dropped_calls(Time now, Rank sender, std::uint64_t count,
                                  const std::string& why) = 0;
  /// A round has failed for want of this rank, so it cannot come back as if nothing had happened.
  virtual void note_needed(Rank rank) = 0;
  /// Whether ranks have failed that may be victims, and the cause will be known in a moment.
  [[nodiscard]] virtual bool awaits_a_verdict() const = 0;
  /// Why the job has failed or halted. Null if that is not known.
  [[nodiscard]] virtual const Finding* root_cause() const = 0;
  /// False while the record is so far behind that steps should stay as they are, which is smaller.
  [[nodiscard]] virtual bool has_room_for_rows() const = 0;
  /// Returns the update that takes the row to the record.
  virtual Ticket publish(Time now, SharedRow row, const std::vector<SectionTimes>& timers) = 0;
  /// The same for a round's row, unless an earlier chief has written that.
  virtual Ticket publish(Time now, SharedRow row, const proto::RoundId& round) = 0;
  /// An ack is about to go to `rank`, and rows of up to `max_bytes` may go with it.
  virtual void share_latest_rows(Rank rank, std::size_t max_bytes) = 0;
  /// The same for the one ack that a relay gets for these ranks.
  virtual void share_latest_rows(const Peer& relay, const Ranks& ranks, std::size_t max_bytes) = 0;
};

/// All that rounds or steps see of their attempt. They read who its members are, and change none.
struct AttemptView {
  AttemptNumber number;
  const Roster& roster;
  GuestList& guests;
  const ChiefSettings& settings;
  KeyRules& key_rules;
  /// For their own payloads, in all attempts.
  Budget& memory;
  Effects& out;
  AttemptListener& listener;

  /// A message or its frame, to a rank or a guest.
  void send(Rank to, const auto& message) const {
    if (!is_guest(to)) return out.send(roster.peer(to), message);
    if (const auto* guest = guests.numbered(to)) out.send(guest->peer, message);
  }
};

}  // namespace gatherd::core
