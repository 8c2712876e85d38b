#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gatherd/connect_options.h"
#include "gatherd/value.h"

namespace gatherd {

namespace core {
struct GatheredRound;
struct Outcome;
}  // namespace core

class Reply;

/// A round at which every member has arrived. They all wait for its `broadcast`.
class Gather {
 public:
  [[nodiscard]] std::uint32_t attempt() const;
  /// Counts from 0 in each group.
  [[nodiscard]] std::uint64_t round() const;
  /// The name of the call, such as "barrier", or "exchange" for a `BroadcastClient`.
  [[nodiscard]] std::string_view kind() const;
  [[nodiscard]] const std::string& tag() const;
  [[nodiscard]] const Ranks& ranks() const;
  /// What each of `ranks()` sent.
  [[nodiscard]] const std::vector<Bytes>& payloads() const;

 private:
  friend class BroadcastServer;
  friend Reply combine(const Gather& gather);

  std::shared_ptr<const core::GatheredRound> round_;
};

/// What an ack carries.
class Reply {
 public:
  /// The same bytes for every member.
  explicit Reply(Bytes payload);

 private:
  friend class BroadcastServer;
  friend Reply combine(const Gather& gather);

  std::shared_ptr<core::Outcome> outcome_;
};

/// The reply that a `Worker` expects for its call.
Reply combine(const Gather& gather);

struct ServerOptions {
  /// `tcp://HOST:PORT` or `ipc://PATH`. Port 0 picks a free one. Empty for a private Unix socket.
  std::string bind{};
  /// TCP needs a token of at least 32 characters, which workers read from `GATHERD_TOKEN`.
  std::string token{};
  /// If set, jobs of any other size are refused.
  std::optional<std::int32_t> world_size{};
  Seconds patience{60};
  Seconds heartbeat_timeout{30};
  /// Gets each finished row, with the fields of `metrics.jsonl`.
  std::function<void(const Dict& row)> on_row{};
  /// Gets each line of the chief's log.
  std::function<void(std::string_view line)> on_message{};
};

/// The chief's end of gather and ack, for a program that hosts a chief of its own:
///
///     while (auto gather = server.gather_with_polling(health_check)) {
///       server.broadcast(*gather, combine(*gather));
///     }
///
/// Heartbeats and `log` are served only inside `gather_with_polling`, so come back to it well
/// within `heartbeat_timeout`. Not thread-safe.
class BroadcastServer {
 public:
  explicit BroadcastServer(const ServerOptions& options);
  BroadcastServer(BroadcastServer&& other) noexcept;
  BroadcastServer& operator=(BroadcastServer&& other) noexcept;
  ~BroadcastServer();

  /// What workers pass as `address`.
  [[nodiscard]] const std::string& address() const;

  /// Waits for the next complete round, and calls `health_check` about 20 times a second. Once that
  /// returns false, writes the rows that are still open and returns nothing, now and later.
  std::optional<Gather> gather_with_polling(const std::function<bool()>& health_check);

  /// Sends the ack, after which the members may go on.
  void broadcast(const Gather& gather, const Reply& reply);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gatherd
