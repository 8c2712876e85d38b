#pragma once

#include <functional>
#include <string>

#include "core/clock.h"
#include "record/journal.h"
#include "record/run_file.h"

namespace gatherd::record {

/// Reports trouble with the disk. The text is safe to print.
using Complain = std::function<void(const std::string&)>;

/// The files of a run directory, as its chief writes them. What the disk does not take is kept,
/// up to a limit, for the next try. Not thread-safe.
class RunStore {
 public:
  /// Takes over from whatever wrote here before. Throws `Error` if the directory cannot be used.
  RunStore(std::string dir, Complain complain);

  [[nodiscard]] const core::RunHistory& history() const { return run_file_.history; }

  void add(const core::RecordUpdate& update);

  /// True if all that was added is now in the files.
  bool write();

  /// Asks the disk to make the rows permanent, if there are new ones.
  void sync();

  /// Writes for the last time.
  void close();

 private:
  void read_run_file();
  void recover_rows();
  void append_rows();

  std::string dir_;
  Complain complain_;
  os::Descriptor rows_file_;
  RunFile run_file_;
  Journal journal_;
  /// Its `rows` are those not yet appended.
  Journal::Entry pending_;
  bool marks_changed_ = false;
  bool run_file_changed_ = false;
  /// Only how far its ranks have come, which can wait if the file is large.
  bool run_file_outdated_ = false;
  core::Time next_renewal_{};
  bool unsynced_ = false;
  bool failing_ = false;
  std::uint64_t dropped_rows_ = 0;
};

}  // namespace gatherd::record
