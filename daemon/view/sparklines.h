#pragma once

#include "core/name_index.h"
#include "daemon/view/headlines.h"
#include "daemon/view/terminal.h"
#include "gatherd/row.h"
#include "record/current_values.h"

namespace gatherd::cli {

/// The recent values of a run's headline keys, and of its first few hundred others.
class Sparklines {
 public:
  static constexpr std::size_t points = 120;

  void add(const Row& row);
  /// A line per metric, or as many of them as fit in `most_lines`.
  [[nodiscard]] std::string text(const Terminal& terminal, std::size_t most_lines) const;

 private:
  struct Line {
    std::string name;
    bool is_headline;
    record::Curve<double> curve{};
  };

  std::vector<Line> lines_;
  core::NameIndex places_;
  Headlines headlines_;
  std::int64_t rows_ = 0;
};

}  // namespace gatherd::cli
