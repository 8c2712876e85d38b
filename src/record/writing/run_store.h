#pragma once

#include <functional>
#include <set>
#include <string>

#include "core/clock.h"
#include "os/system.h"
#include "record/run_file.h"
#include "record/writing/journal.h"

namespace gatherd::record {

/// Reports trouble with the disk. The text is safe to print.
using Complain = std::function<void(const std::string&)>;

/// The files of a run directory, as its chief writes them. What the disk does not take is kept,
/// up to a limit, for the next try. Not thread-safe.
class RunStore {
 public:
  /// Takes over from whatever wrote here before. Throws `Error` if the directory cannot be used.
  RunStore(std::string dir, Complain complain, Disk& disk = Disk::real(), os::System system = {});

  [[nodiscard]] const core::RunHistory& history() const { return run_file_.history; }
  [[nodiscard]] const RunFile& run_file() const { return run_file_; }

  void add(const core::RecordUpdate& update);

  /// True if all that was added is now in the files, and its logged rows would outlast a loss of
  /// power.
  bool write();

  [[nodiscard]] const core::Shortfall& shortfall() const { return shortfall_; }

  /// Asks the disk to make the rows permanent, every 5 s and half a second after a row of `reduce`.
  void sync_if_due();
  [[nodiscard]] core::Duration time_to_sync() const { return next_sync_ - system_.now(); }

  /// Writes for the last time. Even on a full disk, `run.json` then says what is lost.
  void close();

 private:
  /// False if there is none, or it is damaged.
  bool read_run_file();
  void recover_rows();
  bool is_urgent(const core::RecordUpdate::SeatChange& change);
  void write_run_file(const std::string& text);
  void count_lost_rows(core::AttemptNumber number, std::int64_t more);
  void count_kept_rows();
  void give_up();
  void follow_the_name();
  void end_torn_line();
  void forget_spent_marks();
  void append_rows();
  void sync_rows();
  void sync();

  std::string dir_;
  Complain complain_;
  Disk& disk_;
  os::System system_;
  std::unique_ptr<GrowingFile> rows_file_;
  /// The size that it has unless someone else has written to it.
  std::uint64_t rows_size_ = 0;
  RunFile run_file_;
  /// `run.json` as it was when the newest attempt began, until the disk has that attempt.
  std::optional<std::string> opening_;
  /// Attempts that `run.json` may show as going on, whatever has become of them since.
  std::set<core::AttemptNumber> open_on_disk_;
  Journal journal_;
  /// The rows and marks that are not yet appended.
  Journal::Entry pending_;
  bool marks_changed_ = false;
  bool run_file_changed_ = false;
  /// Only how far its ranks have come, which can wait if the file is large.
  bool run_file_outdated_ = false;
  core::Time next_renewal_{};
  /// Until then, the ranks that join wait for one writing of `run.json`.
  core::Time end_of_crowd_{};
  /// An earlier chief may have left rows unsynced too.
  bool unsynced_ = true;
  core::Time next_sync_ = system_.now() + std::chrono::seconds(5);
  bool sync_fails_ = false;
  core::Shortfall shortfall_;
  /// Since the disk last took rows.
  std::uint64_t newly_dropped_rows_ = 0;
  /// The kept rows that count among an attempt's lost ones until they are written.
  std::pair<core::AttemptNumber, std::uint64_t> counted_;
  std::uint64_t reserved_bytes_ = 0;
};

}  // namespace gatherd::record
