#pragma once

#include <deque>
#include <string>
#include <vector>

#include "core/chief/budget.h"
#include "core/chief/combine.h"
#include "core/chief/counters.h"
#include "core/chief/history.h"
#include "core/chief/settings.h"
#include "proto/codec.h"

namespace gatherd::core {

/// The transport's name for a connection. A worker that reconnects gets a new one.
using Peer = std::string;

enum class Severity : std::uint8_t { info, warning, error };

/// A line of the chief's log. Users' text in it is already escaped.
struct Event {
  Severity severity;
  std::string text;
};

/// What the chief's state machines want done. Their owner does it and empties the lists.
struct Effects {
  struct Send {
    Peer peer;
    Bytes frame;
  };

  std::vector<Send> sends;
  std::deque<GatheredRound> gathers;
  std::vector<Event> events;
  /// Only the record can answer these.
  std::vector<std::pair<Peer, proto::ExcerptQuery>> excerpt_queries;

  void send(const Peer& peer, Bytes frame) {
    if (!peer.empty()) sends.push_back({peer, std::move(frame)});
  }
  void send(const Peer& peer, const proto::Message& message) { send(peer, proto::encode(message)); }
  void say(Severity severity, std::string text) { events.push_back({severity, std::move(text)}); }
};

/// Lets a burst of log lines through, then one every few seconds.
class Throttle {
 public:
  void say(Time now, Severity severity, std::string text, Effects& out) {
    constexpr Duration cost = std::chrono::seconds(5);
    constexpr Duration burst = 20 * cost;
    if (paid_until_ > now + burst) {
      ++suppressed_;
      return;
    }
    paid_until_ = std::max(paid_until_, now) + cost;
    if (suppressed_ > 0) {
      text += " (" + std::to_string(std::exchange(suppressed_, 0)) + " such lines were left out)";
    }
    out.say(severity, std::move(text));
  }

 private:
  Time paid_until_ = Time::min();
  std::uint64_t suppressed_ = 0;
};

/// What all the attempts of one chief share.
struct ChiefContext {
  explicit ChiefContext(ChiefSettings chief_settings)
      : settings(std::move(chief_settings)),
        round_memory(settings.max_round_bytes),
        log_memory(settings.max_log_bytes) {}

  ChiefSettings settings;
  /// How to get at the ranks' stacks, as a line to end a message with.
  std::string advice_on_stacks;
  Budget round_memory;
  Budget log_memory;
  Effects out;
  /// The update being collected, and the last one that the record has dealt with.
  RecordUpdate update;
  Ticket confirmed = 0;
  Counters counters;
  Throttle refusal_lines;

  [[nodiscard]] double wall_time(Time time) const {
    return settings.clock_origin + Seconds(time.time_since_epoch()).count();
  }

  void note_refusal(Time now, const std::string& what) {
    refusal_lines.say(now, Severity::warning,
                      "refused " + what + " (refusal " + std::to_string(++counters.refusals) + ")",
                      out);
  }
};

}  // namespace gatherd::core
