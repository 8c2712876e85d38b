#pragma once

#include <string>
#include <vector>

#include "base/row_format.h"

namespace gatherd::cli {

/// What `--keys` leaves of a row.
struct KeyFilter {
  /// None lets every key pass.
  std::vector<std::string> globs;

  /// Takes globs with commas or line breaks between them.
  void add(std::string_view list);

  [[nodiscard]] bool passes(std::string_view key) const;
  /// It refers to this filter.
  [[nodiscard]] KeyChoice choice() const;
  /// False if no key of the row is left.
  bool narrow(Row& row) const { return gatherd::narrow(row, choice()); }
};

}  // namespace gatherd::cli
