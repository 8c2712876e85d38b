#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/chief/history.h"
#include "os/file.h"

namespace gatherd::record {

/// `chief.journal`, which makes an append to `metrics.jsonl` and the marks that go with it one
/// step. An entry is written before its append, so the next chief can finish an append that was cut
/// short, and knows which of the calls that workers send again are already in the record.
class Journal {
 public:
  struct Entry {
    /// Those of one attempt are in the order of their generations.
    std::multimap<core::AttemptNumber, core::LogMarks> marks{};
    std::uint64_t offset = 0;
    std::string rows{};
  };

  explicit Journal(const std::string& dir) : path_(dir + "/chief.journal") {}

  /// The last entry that is whole, if any.
  [[nodiscard]] std::optional<Entry> read() const;

  /// Throws `Error`, and then the previous entry still stands.
  void write(const Entry& entry);
  /// The same, and frees the space of all earlier entries.
  void replace_with(const Entry& entry);
  void remove() const;

 private:
  std::string path_;
  os::Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace gatherd::record
