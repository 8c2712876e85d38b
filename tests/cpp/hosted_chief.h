#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <thread>

#include "gatherd/gatherd.h"

namespace gatherd::test {

/// A chief on a thread of this process, as a program would host one.
class HostedChief {
 public:
  explicit HostedChief(std::function<Reply(const Gather&)> reply = combine)
      : server_(ServerOptions{.on_row = [this](const Dict& row) { rows_.push_back(row); }}),
        thread_([this, answer = std::move(reply)] {
          while (const auto gather = server_.gather_with_polling([&] { return !stopping_; })) {
            server_.broadcast(*gather, answer(*gather));
          }
        }) {}
  HostedChief(const HostedChief&) = delete;
  HostedChief& operator=(const HostedChief&) = delete;
  ~HostedChief() { stop(); }

  [[nodiscard]] ConnectOptions options(Rank rank = 0, std::int32_t world_size = 1) const {
    return {.address = server_.address(),
            .rank = rank,
            .world_size = world_size,
            .timeout = Seconds(60)};
  }

  /// Stops the chief first.
  const std::vector<Dict>& rows() {
    stop();
    return rows_;
  }

 private:
  void stop() {
    stopping_ = true;
    if (thread_.joinable()) thread_.join();
  }

  std::vector<Dict> rows_;
  std::atomic<bool> stopping_ = false;
  BroadcastServer server_;
  std::thread thread_;
};

/// Each rank's result of `body(rank)`, run on threads. Catch2's checks belong on the main thread.
template <class Body>
auto on_ranks(std::int32_t world_size, Body body) {
  std::vector<std::future<decltype(body(0))>> ranks;
  ranks.reserve(static_cast<std::size_t>(world_size));
  for (Rank rank = 0; rank < world_size; ++rank)
    ranks.push_back(std::async(std::launch::async, body, rank));
  std::vector<decltype(body(0))> results;
  results.reserve(ranks.size());
  for (auto& rank : ranks) results.push_back(rank.get());
  return results;
}

}  // namespace gatherd::test
