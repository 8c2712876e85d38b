#include "core/chief/spool_parts.h"

#include "proto/wire_limits.h"

namespace gatherd::core {

std::optional<Bytes> SpoolParts::add(Time now, const proto::Death& part) {
  if (part.bytes_before == 0 && part.bytes_after == 0) return part.spool;
  const std::uint64_t size = part.bytes_before + part.spool.size() + part.bytes_after;
  if (!unfinished_.contains(part.incarnation)) {
    std::uint64_t promised = size;
    for (const auto& [incarnation, other] : unfinished_) promised += other.size;
    if (part.bytes_before > 0 || promised > 2 * limits::spool_bytes) return std::nullopt;
    unfinished_.emplace(part.incarnation, Unfinished{size});
  }
  Unfinished& spool = unfinished_.at(part.incarnation);
  spool.last_heard = now;
  if (size != spool.size || part.bytes_before != spool.start.size()) return std::nullopt;
  spool.start.reserve(size);
  spool.start += part.spool.view();
  if (part.bytes_after > 0) return std::nullopt;
  return Bytes(std::move(unfinished_.extract(part.incarnation).mapped().start));
}

void SpoolParts::forget_unheard_since(Time time) {
  std::erase_if(unfinished_, [&](const auto& entry) { return entry.second.last_heard < time; });
}

}  // namespace gatherd::core
