#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "os/file.h"

namespace gatherd::record {

/// Sorts the entries of any number of rows in bounded memory, by way of a temporary file.
class RowIndex {
 public:
  struct Entry {
    /// Stands for a phase and a group.
    std::uint32_t series;
    std::uint32_t lap;
    std::int64_t step;
    std::uint64_t offset;
    std::uint32_t size;
    /// 1 if the row has values of other laps too. As wide as it is, an entry has no padding.
    std::uint32_t spans_laps = 0;

    friend auto operator<=>(const Entry&, const Entry&) = default;
  };

  explicit RowIndex(std::size_t entries_in_memory = std::size_t{1} << 18U)
      : entries_in_memory_(entries_in_memory) {}

  void add(const Entry& entry);
  /// In rising order. Nothing may be added once this was called.
  std::optional<Entry> next();

 private:
  /// A sorted stretch of the file, and what was read ahead of it, with the next entry last.
  struct Run {
    std::uint64_t offset;
    std::uint64_t end;
    std::vector<Entry> ahead;
  };

  void spill();
  void read_ahead(Run& run) const;

  std::size_t entries_in_memory_;
  std::vector<Entry> unsorted_;
  os::Descriptor file_;
  std::vector<Run> runs_;
  bool reading_ = false;
};

}  // namespace gatherd::record
