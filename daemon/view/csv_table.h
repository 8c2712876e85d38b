#pragma once

#include <string>

#include "core/name_index.h"
#include "gatherd/row.h"

namespace gatherd::cli {

/// Rows as CSV, with a column per key. No text in it is a formula or has a control character.
class CsvTable {
 public:
  /// Every row must come here before the header. Throws `Error` for a column too many.
  void add_columns(const Row& row);
  /// For the ranks that a row lacks.
  void add_missing_column() { has_missing_ = true; }
  void add_group_column() { has_groups_ = true; }
  void add_lap_column() { has_laps_ = true; }

  [[nodiscard]] std::string header() const;
  std::string line_of(const Row& row);

 private:
  core::NameIndex keys_;
  bool has_groups_ = false;
  bool has_missing_ = false;
  bool has_laps_ = false;
};

}  // namespace gatherd::cli
