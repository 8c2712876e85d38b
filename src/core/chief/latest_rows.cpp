#include "core/chief/latest_rows.h"

#include "base/row_format.h"
#include "proto/value_codec.h"

namespace gatherd::core {

void LatestRows::offer(const SharedRow& row) {
  auto found = phases_.find(row->phase);
  if (found == phases_.end()) {
    if (phases_.size() == limits::phases) return;
    found = phases_.emplace(row->phase, Entry{}).first;
  }
  if (const SharedRow& newest = found->second.row) {
    // Guests ask how far the ranks are, and must not be told of each other.
    if (row->ranks == 0 && newest->ranks > 0) return;
    if (may_lie_behind(*row) && row->step < newest->step && (row->ranks == 0 || newest->ranks > 0))
      return;
  }
  found->second = {.version = ++version_, .row = row, .frame = {}};
}

void LatestRows::share(std::uint64_t& seen, const Peer& peer, std::size_t max_bytes, Effects& out) {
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
