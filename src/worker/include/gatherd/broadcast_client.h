#pragma once

#include <memory>
#include <string>

#include "gatherd/bytes.h"
#include "gatherd/connect_options.h"

namespace gatherd {

/// A worker's end of gather and ack in its plainest form: bytes in, bytes out. It is for a
/// `BroadcastServer` that makes replies of its own; for metrics, use `Worker`.
class BroadcastClient {
 public:
  /// Returns once the chief has admitted this rank.
  static BroadcastClient connect(const ConnectOptions& options);

  BroadcastClient(BroadcastClient&& other) noexcept;
  BroadcastClient& operator=(BroadcastClient&& other) noexcept;
  ~BroadcastClient();

  [[nodiscard]] Rank rank() const;
  [[nodiscard]] std::int32_t world_size() const;

  /// Enters the next gather of the whole job, and waits for its ack.
  Bytes exchange(Bytes payload, const std::string& tag = {});

  void close();

 private:
  struct State;

  BroadcastClient() = default;

  std::shared_ptr<State> state_;
  Seconds timeout_{};
};

}  // namespace gatherd
