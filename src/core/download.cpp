#include "core/download.h"

#include <algorithm>

#include "proto/wire_limits.h"

namespace gatherd::core {

Download::Download(Time now, proto::RoundId id, std::uint64_t size, std::size_t chunks_in_flight)
    : id_(id),
      size_(size),
      window_bytes_(chunks_in_flight * limits::chunk_bytes),
      storage_(size),
      last_progress_(now),
      last_request_(now) {}

std::optional<proto::Fetch> Download::next_request(Time now) {
  constexpr std::chrono::seconds stall{5};
  if (now - std::max(last_progress_, last_request_) > stall) resume();
  if (requested_ >= std::min(size_, received_ + window_bytes_)) return std::nullopt;
  last_request_ = now;
  return proto::Fetch{id_, std::exchange(requested_, requested_ + limits::chunk_bytes)};
}

void Download::receive(Time now, const proto::Chunk& chunk) {
  const std::uint64_t expected = std::min<std::uint64_t>(limits::chunk_bytes, size_ - received_);
  if (chunk.offset != received_ || chunk.data.size() != expected) return;
  std::ranges::copy(chunk.data.view(), storage_.data() + received_);
  received_ += expected;
  requested_ = std::max(requested_, received_);
  last_progress_ = now;
}

proto::Chunk answer(const proto::Fetch& fetch, const proto::Rope& payload) {
  return {fetch.id, fetch.offset, payload.slice(fetch.offset, limits::chunk_bytes)};
}

}  // namespace gatherd::core
