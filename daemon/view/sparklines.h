#pragma once

#include "core/name_index.h"
#include "daemon/view/headlines.h"
#include "daemon/view/terminal.h"
#include "gatherd/row.h"
#include "record/timeline.h"

namespace gatherd::cli {

/// The recent values of a run's headline keys, and of its first few hundred others.
class Sparklines {
 public:
  static constexpr std::size_t points = 120;

  void add(const Row& row);
  /// A line per metric, or as many of them as fit in `most_lines`.
  [[nodiscard]] std::string text(const Terminal& terminal, std::size_t most_lines);

 private:
  struct Point {
    record::Origin origin;
    double value;
  };

  struct Line {
    std::string name;
    bool is_headline;
    /// The newest, in the order they came.
    std::vector<Point> recent{};
  };

  record::Timeline timeline_;
  std::vector<Line> lines_;
  core::NameIndex names_;
  Headlines headlines_;
  std::int64_t rows_ = 0;
};

}  // namespace gatherd::cli
