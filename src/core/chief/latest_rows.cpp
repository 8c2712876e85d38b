#include "core/chief/latest_rows.h"

#include "proto/value_codec.h"

namespace gatherd::core {

void LatestRows::set(const SharedRow& row) {
  auto found = phases_.find(row->phase);
  if (found == phases_.end()) {
    if (phases_.size() == limits::phases) return;
    found = phases_.emplace(row->phase, Entry{}).first;
  }
  found->second = {.version = ++version_, .row = row, .frame = {}};
}

void LatestRows::share(Rank rank, const Peer& peer, std::size_t max_bytes, Effects& out) {
  std::uint64_t& seen = seen_[static_cast<std::size_t>(rank)];
  if (seen == version_) return;
  for (auto& [phase, entry] : phases_) {
    if (entry.version <= seen) continue;
    if (entry.frame.empty()) {
      entry.frame = proto::encode(proto::Latest{phase, proto::encode_dict(entry.row->to_dict())});
    }
    if (entry.frame.size() > max_bytes && entry.frame.size() <= limits::latest_row_bytes) return;
  }
  for (const auto& [phase, entry] : phases_) {
    if (entry.version > seen && entry.frame.size() <= limits::latest_row_bytes) {
      out.send(peer, entry.frame);
    }
  }
  seen = version_;
}

}  // namespace gatherd::core
