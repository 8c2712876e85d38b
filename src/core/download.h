#pragma once

#include <cstdint>
#include <optional>

#include "base/storage.h"
#include "core/clock.h"
#include "proto/messages.h"
#include "proto/parts.h"

namespace gatherd::core {

/// Fetches a large payload chunk by chunk. The receiver sets the pace: with a few chunks in flight,
/// heartbeats and other rounds pass between them, and the sender needs no state.
class Download {
 public:
  Download(Time now, proto::RoundId id, std::uint64_t size, std::size_t chunks_in_flight);

  /// Call until empty.
  std::optional<proto::Fetch> next_request(Time now);

  /// Ignores a chunk that is not the next one.
  void receive(Time now, const proto::Chunk& chunk);

  /// Asks again for what was in flight.
  void resume() { requested_ = received_; }

  [[nodiscard]] bool done() const { return received_ == size_; }
  [[nodiscard]] Time last_progress() const { return last_progress_; }
  [[nodiscard]] Bytes take() && { return std::move(storage_).freeze(); }

 private:
  proto::RoundId id_;
  std::uint64_t size_;
  std::uint64_t window_bytes_;
  Storage storage_;
  std::uint64_t received_ = 0;
  std::uint64_t requested_ = 0;
  Time last_progress_;
  Time last_request_;
};

proto::Chunk answer(const proto::Fetch& fetch, const proto::Rope& payload);

}  // namespace gatherd::core
