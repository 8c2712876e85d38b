#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "gatherd/bytes.h"
#include "gatherd/error.h"

/// What a relay and its parent say to each other. The parent is a chief or another relay.
namespace gatherd::proto {

/// A relay's number for one connection below it. It never gives a number twice.
using Route = std::uint32_t;
/// Stands for the relay itself.
inline constexpr Route own_route = 0;

struct RelayHello {
  std::string host{};
  std::int64_t pid = 0;
  /// Where other relays can join it, and with what. Empty if they cannot.
  std::string address{};
  std::string token{};
  /// It must not be sent on to another parent.
  bool stays = false;
};

/// The answer to a `RelayHello`. A relay also sends it to its workers, to show that it lives.
struct RelayTerms {
  /// A chief takes only what was folded under its own terms.
  std::string chief_id{};
  std::chrono::milliseconds heartbeat_timeout{30'000};
  std::int64_t most_children = 1;
  std::vector<std::string> per_rank{};
  std::vector<std::string> headline{};
  /// Where to go if the sender fails. Empty from a chief.
  std::string upstream{};
  /// If set, the receiver must join this relay instead.
  std::string go_to{};
  std::string token{};
  /// No relay is of use with this chief.
  bool declines = false;
  /// Where to go if `upstream` fails too, the nearest first.
  std::vector<std::string> further{};
};

/// Frames from or for the connections below a relay, in their order. Each frame comes once,
/// however many routes it is for.
struct Bundle {
  struct Item {
    Route route;
    std::uint32_t frame;
  };
  std::vector<Bytes> frames{};
  std::vector<Item> items{};
};

/// Several ranks' contributions to a round, or their log batches, as one.
struct Folded {
  std::string chief_id{};
  bool is_round = false;
  /// The core makes and reads it, as it holds the state of exact totals.
  Bytes body{};
};

/// A relay has seen the process of a rank end with no farewell.
struct Death {
  Rank rank = 0;
  std::string incarnation{};
  /// A large one comes in parts, each of which says how much of it the others have.
  Bytes spool{};
  std::uint64_t bytes_before = 0;
  std::uint64_t bytes_after = 0;
};

class Reader;
class Writer;
void write_relayed(Writer& out, const Bundle& message);
void write_relayed(Writer& out, const Folded& message);
void write_relayed(Writer& out, const Death& message);
/// These throw `Malformed`. The message shares the memory of `frame`, which `in` reads.
void read_relayed(Reader& in, const Bytes& frame, Bundle& message);
void read_relayed(Reader& in, const Bytes& frame, Folded& message);
void read_relayed(Reader& in, const Bytes& frame, Death& message);

template <class T>
concept RelayedMessage = requires(Writer& out, const T& message) { write_relayed(out, message); };

}  // namespace gatherd::proto
