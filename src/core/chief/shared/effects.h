#pragma once

#include <deque>
#include <string>
#include <vector>

#include "core/chief/shared/gathered_round.h"
#include "core/clock.h"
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
  /// New findings, as JSON, for the user's command.
  std::vector<std::string> announcements;
  /// Only the record can answer these.
  std::vector<std::pair<Peer, proto::ExcerptQuery>> excerpt_queries;

  void send(const Peer& peer, Bytes frame) {
    if (!peer.empty()) sends.push_back({peer, std::move(frame)});
  }
  void send(const Peer& peer, const proto::Message& message) { send(peer, proto::encode(message)); }
  void say(Severity severity, std::string text) { events.push_back({severity, std::move(text)}); }
};

}  // namespace gatherd::core
