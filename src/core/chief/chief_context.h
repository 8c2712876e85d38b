#pragma once

#include "base/text.h"
#include "core/chief/membership/guest_list.h"
#include "core/chief/membership/relay_links.h"
#include "core/chief/shared/budget.h"
#include "core/chief/shared/counters.h"
#include "core/chief/shared/settings.h"
#include "core/chief/shared/throttle.h"
#include "core/wording.h"

namespace gatherd::core {

/// What the chief asks of its transport, as `Listener` describes it.
struct LaneProbes {
  std::function<std::string()> offer = [] { return std::string(); };
  std::function<std::string(const Peer&, bool)> take_spool = [](const Peer&, bool) {
    return std::string();
  };
};

/// What all the attempts of one chief share.
struct ChiefContext {
  ChiefContext(ChiefSettings chief_settings, Marks marks)
      : settings(std::move(chief_settings)),
        key_rules({settings.per_rank, settings.headline}),
        inherited(std::move(marks)),
        round_memory(settings.max_round_bytes),
        log_memory(share_of_steps(settings.max_log_bytes)) {}

  /// The rest is for rows on their way to the disk, which take several times their own size as text
  /// for the journal, the record and TensorBoard. The first MiB is all for steps.
  static std::uint64_t share_of_steps(std::uint64_t max_log_bytes) {
    return max_log_bytes - ((max_log_bytes - std::min(max_log_bytes, limits::mib)) / 16 * 3);
  }

  [[nodiscard]] bool has_room_for_rows() const {
    return row_bytes < std::max<std::uint64_t>(settings.max_log_bytes / 32, limits::mib);
  }

  /// Each rank has an entry in each open step, so a huge job gets more than `max_log_bytes`.
  Budget& log_memory_for(std::int32_t world_size) {
    const std::uint64_t for_a_rank = std::min(settings.max_log_bytes / 65'536, limits::mib);
    const std::uint64_t for_all = for_a_rank * static_cast<std::uint64_t>(world_size);
    if (for_all > settings.max_log_bytes) log_memory.raise_limit(for_all);
    return log_memory;
  }

  ChiefSettings settings;
  KeyRules key_rules;
  /// What earlier chiefs have put in the record.
  Marks inherited;
  Track::Changed changed_tracks;
  GuestList guests{inherited, changed_tracks};
  RelayLinks relays;
  LaneProbes lanes;
  std::string dir;
  /// False for a program's own chief, which is handed each rank's payload.
  bool may_fold = false;
  /// How to get at the ranks' stacks, as a line to end a message with.
  std::string advice_on_stacks;
  Budget round_memory;
  Budget log_memory;
  /// Of the rows that were made, and that the record has not dealt with; and of those in `update`.
  std::uint64_t row_bytes = 0;
  std::uint64_t update_bytes = 0;
  std::set<AttemptNumber> attempts_with_losses;
  Effects out;
  /// The update being collected, and the last one that the record has dealt with.
  RecordUpdate update;
  Ticket confirmed = 0;
  /// The last that would outlast a loss of power.
  Ticket on_disk = 0;
  /// How far the chief's own time is behind the host's.
  Duration paused{};
  Counters counters;
  Throttle refusal_lines;
  Throttle loss_lines;

  [[nodiscard]] double wall_time(Time time) const {
    return settings.clock_origin + Seconds(time.time_since_epoch() + paused).count();
  }

  /// `who` is a rank or a guest.
  void report_losses(Time now, const std::string& who, proto::Losses losses,
                     std::string_view last) {
    loss_lines.say(now, Severity::warning,
                   who + " has so far dropped " + counted(losses.dropped_calls, "log call") +
                       " and skipped " + counted(losses.skipped_values, "value") +
                       "; most recently " + printable(last),
                   out);
  }

  void note_refusal(Time now, const std::string& what) {
    refusal_lines.say(now, Severity::warning,
                      "refused " + what + " (refusal " + std::to_string(++counters.refusals) + ")",
                      out);
  }
};

}  // namespace gatherd::core
