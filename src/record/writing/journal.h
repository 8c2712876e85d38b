#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/chief/shared/history.h"
#include "record/disk.h"

namespace gatherd::record {

/// `chief.journal`, which makes an append to `metrics.jsonl` and the marks that go with it one
/// step. An entry is written before its append, so the next chief can make again the appends that
/// were cut short or never reached the disk, and knows which of the calls that workers send again
/// are already in the record.
class Journal {
 public:
  struct Entry {
    /// What has changed since the entry before.
    core::Marks marks{};
    std::uint64_t offset = 0;
    std::string rows{};
  };

  struct Content {
    core::Marks marks{};
    /// Each entry's offset and rows, the oldest first.
    std::vector<std::pair<std::uint64_t, std::string>> appends{};
  };

  /// `disk` must outlive this.
  Journal(Disk& disk, const std::string& dir) : disk_(disk), path_(dir + "/chief.journal") {}

  /// Up to the first entry that is not whole.
  [[nodiscard]] Content read() const;

  /// Whether the next entry must replace all earlier ones: the file is large, torn, inherited or
  /// displaced.
  [[nodiscard]] bool is_spent() const;

  // These throw `Error`, and then the previous entry or this one stands.
  void append(const Entry& entry, bool synced);
  /// The rows of all earlier entries must be on the disk, and this one must have all marks.
  void replace_with(const Entry& entry);

  /// Its offsets mean nothing any more, so the next entry replaces it.
  void spend() { file_.reset(); }
  void remove() const { disk_.remove(path_); }

 private:
  Disk& disk_;
  std::string path_;
  std::unique_ptr<GrowingFile> file_;
  /// Of the entries after the first.
  std::size_t appended_ = 0;
  /// Of the first entry, which has the marks of all ranks. The more, the rarer it is written.
  std::size_t marks_bytes_ = 0;
};

}  // namespace gatherd::record
