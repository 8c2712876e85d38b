#include "daemon/view/going_back_remarks.h"

#include <fmt/format.h>

#include "record/launches.h"

namespace gatherd::cli {

void GoingBackRemarks::add_to(std::span<FeedItem> items) {
  const std::uint32_t known_attempt = newest_attempt_;
  std::vector<std::pair<FeedItem*, std::vector<record::RowValue>>> rows;
  for (FeedItem& item : items) {
    if (!item.row) continue;
    newest_attempt_ = std::max(newest_attempt_, item.row->attempt);
    rows.emplace_back(&item, timeline_.add(*item.row, ++rows_));
  }
  if (newest_attempt_ > known_attempt && !dir_.empty()) record::note_launches(dir_, timeline_);
  if (timeline_.is_unsettled()) timeline_.settle();
  for (const auto& [item, values] : rows) {
    const auto& row = item->row;
    if (row) item->remark = remark_on(timeline_.series_of(*row), values);
  }
}

std::string GoingBackRemarks::remark_on(std::uint32_t series,
                                        const std::vector<record::RowValue>& values) {
  std::uint32_t lap = 0;
  bool rewinds = false;
  for (const record::RowValue& value : values) {
    const record::Origin& origin = value.origin;
    lap = std::max(lap, origin.lap());
    if (const auto& range = origin.leg->verdict.rewinds; range && origin.step >= range->first)
      rewinds = shown_.emplace(series, origin.leg->pass).second || rewinds;
  }
  return (lap > 0 ? fmt::format("  (lap {})", lap) : "") + (rewinds ? "  (rewinds)" : "");
}

}  // namespace gatherd::cli
