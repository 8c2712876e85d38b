#pragma once

#include <map>

#include "daemon/view/feed.h"
#include "daemon/view/headlines.h"
#include "daemon/view/terminal.h"

namespace gatherd::cli {

/// A metric in few digits, safe to print.
std::string brief(const Value& value, int digits = 6);

/// Turns a feed's items into lines. In a pipe a row has every key. On a terminal it has those that
/// fit, in columns that keep their widths.
class FeedText {
 public:
  std::string line_of(const FeedItem& item, const Terminal& terminal);

 private:
  std::string aligned_row(const Row& row, const std::string& remarks, const Terminal& terminal);
  /// The widest that has been needed under that name.
  std::size_t column_width(const std::string& name, std::size_t needed);

  std::map<std::string, std::size_t> widths_;
  Headlines headlines_;
};

}  // namespace gatherd::cli
