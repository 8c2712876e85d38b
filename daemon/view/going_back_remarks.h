#pragma once

#include <set>
#include <span>

#include "daemon/view/feed.h"
#include "record/timeline.h"

namespace gatherd::cli {

/// Says of the rows of a feed which lap they are in, and with which of them a rewind shows.
class GoingBackRemarks {
 public:
  /// `dir` is empty for a remote run.
  explicit GoingBackRemarks(std::string dir) : dir_(std::move(dir)) {}

  /// The items must be those of the whole record, in their order.
  void add_to(std::span<FeedItem> items);

 private:
  std::string remark_on(std::uint32_t series, const std::vector<record::RowValue>& values);

  std::string dir_;
  record::Timeline timeline_;
  std::int64_t rows_ = 0;
  std::uint32_t newest_attempt_ = 0;
  /// The series and passes whose rewind a row has shown.
  std::set<std::pair<std::uint32_t, record::PassOrder>> shown_;
};

}  // namespace gatherd::cli
