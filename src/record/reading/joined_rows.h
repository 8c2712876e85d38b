#pragma once

#include <functional>

#include "gatherd/row.h"
#include "record/reading/row_index.h"

namespace gatherd::record {

/// A run's rows, one per phase, group and step, in that order. They are joined key by key: a later
/// attempt beats an earlier one, `reduce` beats `log`, and late rows only fill gaps.
class JoinedRows {
 public:
  /// Reads the whole record once, and shows each row to `inspect`.
  JoinedRows(const std::string& dir, const std::function<void(const Row&)>& inspect);

  std::optional<Row> next();

 private:
  [[nodiscard]] Row read(const RowIndex::Entry& entry) const;

  os::Descriptor file_;
  RowIndex index_;
  std::optional<RowIndex::Entry> upcoming_;
};

}  // namespace gatherd::record
