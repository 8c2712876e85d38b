#pragma once

#include "base/row_format.h"
#include "record/reading/row_index.h"
#include "record/timeline.h"

namespace gatherd::record {

/// Makes one row of the current values in all lines that share a phase, a group, a lap and a step.
class RowJoiner {
 public:
  using Lines = std::vector<RowIndex::Entry>;

  /// Values that are in the record, and not in the joined rows.
  struct LeftOut {
    std::uint64_t count = 0;
    /// Such as `"loss" at step 5 of phase "train"`.
    std::string first{};
  };

  explicit RowJoiner(const std::string& dir, KeyChoice wanted = {});

  /// It must get every row, with its offset as its order, and be settled before the calls below.
  Timeline& timeline() { return timeline_; }

  /// A copy of `line` for each lap that it has values in, in rising order.
  Lines in_its_laps(RowIndex::Entry line);
  void add(const RowIndex::Entry& line) { index_.add(line); }

  /// Spares reading the line again, as far as there is room. Offsets must rise.
  void remember(std::uint64_t offset, const Row& narrowed);

  /// The added lines, step by step. Empty after the last.
  Lines next_step();
  /// Whether it is one line, all of whose values are current.
  [[nodiscard]] bool stands_as_written(const Lines& lines) const;
  /// Empty if nothing in these lines is current.
  std::optional<Row> current_row(const Lines& lines);

  /// So far: by a rewind or a repeated step, for being a minority's, and for coming late.
  [[nodiscard]] const LeftOut& replaced() const { return replaced_; }
  [[nodiscard]] const LeftOut& outvoted() const { return outvoted_; }
  [[nodiscard]] const LeftOut& too_late() const { return too_late_; }

 private:
  [[nodiscard]] Row read(const RowIndex::Entry& line) const;
  [[nodiscard]] Row as_joined(Row row, const RowIndex::Entry& entry) const;
  std::optional<Row> join(const Lines& entries);

  KeyChoice wanted_;
  os::Descriptor file_;
  /// Lines of the wanted keys alone, and for each its offset in the record and in that text.
  std::string remembered_;
  std::vector<std::pair<std::uint64_t, std::size_t>> remembered_at_;
  Timeline timeline_;
  RowIndex index_;
  std::optional<RowIndex::Entry> upcoming_;
  LeftOut replaced_;
  LeftOut outvoted_;
  LeftOut too_late_;
};

}  // namespace gatherd::record
