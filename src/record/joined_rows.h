#pragma once

#include <functional>

#include "gatherd/value.h"
#include "record/row_index.h"

namespace gatherd::record {

/// A run's rows, one per phase, group and step, in that order. They are joined key by key: a later
/// attempt beats an earlier one, `reduce` beats `log`, and late rows only fill gaps.
class JoinedRows {
 public:
  /// Reads the whole record once, and shows each row to `inspect`.
  JoinedRows(const std::string& dir, const std::function<void(const Dict&)>& inspect);

  std::optional<Dict> next();

 private:
  [[nodiscard]] Dict read(const RowIndex::Entry& entry) const;

  os::Descriptor file_;
  RowIndex index_;
  std::optional<RowIndex::Entry> upcoming_;
};

}  // namespace gatherd::record
