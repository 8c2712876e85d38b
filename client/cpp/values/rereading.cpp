#include "client/cpp/values/rereading.h"

#include <algorithm>
#include <atomic>

#include "proto/wire_limits.h"

namespace gatherd::client {
namespace {

/// Counted for the whole process, since the readings of accumulators meet those of `log`.
std::uint32_t new_source() {
  static std::atomic<std::uint32_t> count = 0;
  return (count++ % UINT32_MAX) + 1;
}

}  // namespace

void Rereading::begin(std::int64_t step) {
  if (std::exchange(step_, step) != step) keys_.clear();
}

std::optional<proto::Reading> Rereading::read(std::string_view key, std::vector<Identity> tensors) {
  if (tensors.empty() || keys_.size() == limits::keys) return proto::Reading{};
  Key& known = keys_[std::string(key)];
  if (known.sources.empty()) {
    known.unindexed = std::move(tensors);
    return known.sources.emplace_back(Source{{new_source(), 0}}).reading;
  }
  const auto index = [&](const std::vector<Identity>& identities, std::size_t source) {
    for (const Identity identity : identities)
      known.sources[source].tensors += known.source_of.emplace(identity, source).second ? 1 : 0;
  };
  index(std::exchange(known.unindexed, {}), 0);
  std::ranges::sort(tensors);
  tensors.erase(std::ranges::unique(tensors).begin(), tensors.end());
  std::map<std::size_t, std::size_t> repeats_by_source;
  for (const Identity identity : tensors) {
    if (const auto earlier = known.source_of.find(identity); earlier != known.source_of.end())
      ++repeats_by_source[earlier->second];
  }
  if (repeats_by_source.empty()) {
    if (known.sources.size() == limits::sources_per_key) return proto::Reading{};
    known.sources.push_back({{new_source(), 0}});
    index(tensors, known.sources.size() - 1);
    return known.sources.back().reading;
  }
  const auto [source, repeats] = *repeats_by_source.begin();
  if (repeats_by_source.size() > 1 || repeats != known.sources[source].tensors) return std::nullopt;
  index(tensors, source);
  ++known.sources[source].reading.number;
  return known.sources[source].reading;
}

}  // namespace gatherd::client
