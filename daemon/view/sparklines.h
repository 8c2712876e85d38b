#pragma once

#include <deque>

#include "core/name_index.h"
#include "daemon/view/terminal.h"
#include "gatherd/row.h"
#include "gatherd/value.h"

namespace gatherd::cli {

/// The recent values of a run's first few hundred metrics.
class Sparklines {
 public:
  static constexpr std::size_t points = 120;

  void add(const Row& row);
  /// A line per metric, or as many of them as fit in `most_lines`.
  [[nodiscard]] std::string text(const Terminal& terminal, std::size_t most_lines) const;

 private:
  struct Curve {
    std::string name;
    std::deque<double> values;
  };

  std::vector<Curve> curves_;
  core::NameIndex places_;
};

}  // namespace gatherd::cli
