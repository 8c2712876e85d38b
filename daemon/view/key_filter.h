#pragma once

#include <string>
#include <vector>

#include "gatherd/row.h"

namespace gatherd::cli {

/// What `--keys` leaves of a row.
struct KeyFilter {
  /// None lets every key pass.
  std::vector<std::string> globs;

  /// Takes globs with commas or line breaks between them.
  void add(std::string_view list);

  [[nodiscard]] bool passes(const std::string& key) const;
  /// False if no key of the row is left.
  bool narrow(Row& row) const;
};

}  // namespace gatherd::cli
