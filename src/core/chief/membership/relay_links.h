#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "core/bundler.h"
#include "core/chief/shared/effects.h"
#include "core/chief/shared/throttle.h"
#include "proto/reader.h"

namespace gatherd::core {

/// The relays whose parent this chief or relay is. Each connection below one of them is a `Peer`
/// like any other, so the rest of the parent need not know of them.
class RelayLinks {
 public:
  /// A relay that connects again gets a new one.
  using LinkId = std::uint32_t;

  static Peer peer_of(LinkId link, proto::Route route);
  /// The reverse, for a peer that `is_relayed`.
  static std::pair<LinkId, proto::Route> way_to(const Peer& peer) {
    proto::Reader name(std::string_view(peer).substr(prefix.size()));
    return {name.get<LinkId>(), name.get<proto::Route>()};
  }
  static bool is_relayed(const Peer& peer) {
    return peer.size() == relayed_bytes && peer.starts_with(prefix);
  }

  /// Answers with `terms`. A newcomer that would be one child too many is sent on to another.
  void greet(Time now, const Peer& from, const proto::RelayHello& hello, proto::RelayTerms terms,
             Effects& out);
  /// Empty, and the sender is asked to introduce itself, if it is not known.
  std::optional<LinkId> hear(Time now, const Peer& from, Effects& out);
  /// False unless it is a relay.
  bool dismiss(const Peer& peer);
  /// Forgets those that have been silent for `timeout`.
  void advance(Time now, Duration timeout, Effects& out);
  /// The relay waits for a round's ack. What is for the relay itself may wait a tick to go with
  /// that.
  void expect_reply(Time now, LinkId link) { links_.at(link).reply_due = now + tick; }
  /// Replaces what goes to relayed peers by a bundle for each relay.
  void bundle(std::vector<Effects::Send>& sends);

  /// When the relay was last heard by which a peer that `is_relayed` came. Long ago if it is gone.
  [[nodiscard]] Time last_heard_by_way_of(const Peer& peer) const {
    const auto link = links_.find(way_to(peer).first);
    return link != links_.end() ? link->second.last_heard : Time();
  }

  [[nodiscard]] bool knows(const Peer& peer) const { return ids_.contains(peer); }
  [[nodiscard]] bool empty() const { return links_.empty(); }

 private:
  static constexpr std::string_view prefix{"\0via", 4};
  static constexpr std::size_t relayed_bytes =
      prefix.size() + sizeof(LinkId) + sizeof(proto::Route);

  struct Link {
    Peer peer;
    proto::RelayHello hello;
    Time last_heard;
    bool is_silent = false;
    Bundler outgoing{};
    std::optional<Time> reply_due{};

    [[nodiscard]] std::string name() const;
  };

  static void flush(Link& link, std::vector<Effects::Send>& sends);
  /// They take turns. Null if none can have children.
  const Link* next_parent();

  std::unordered_map<LinkId, Link> links_;
  std::unordered_map<Peer, LinkId> ids_;
  std::deque<LinkId> parents_;
  LinkId last_id_ = 0;
  Time next_look_{};
  Throttle arrival_lines_;
  Throttle silence_lines_;
};

}  // namespace gatherd::core
