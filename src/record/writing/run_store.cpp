#include "record/writing/run_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/malformed.h"
#include "base/row_format.h"
#include "core/wording.h"
#include "gatherd/run_reader.h"
#include "os/file.h"
#include "proto/wire_limits.h"
#include "record/reading/run_end.h"

namespace gatherd::record {
namespace {

constexpr std::size_t most_unwritten_bytes = 64 * limits::mib;

/// A line break at the start only ends a line that is in the file already.
std::uint64_t rows_in(std::string_view lines) {
  return static_cast<std::uint64_t>(std::ranges::count(lines.substr(lines.empty() ? 0 : 1), '\n'));
}

/// The attempts that the rows name, which is all that can be known without `run.json`.
RunFile reconstruct_from_rows(const std::string& dir) {
  RunFile file;
  RunReader reader(dir);
  while (const auto row = reader.next()) {
    file.history.attempts[row->attempt].header = {.number = row->attempt,
                                                  .outcome = core::AttemptOutcome::interrupted};
    file.periods.try_emplace(row->attempt, RunFile::Period{row->time});
  }
  return file;
}

}  // namespace

RunStore::RunStore(std::string dir, Complain complain, Disk& disk, os::System system)
    : dir_(std::move(dir)),
      complain_(std::move(complain)),
      disk_(disk),
      system_(std::move(system)),
      journal_(disk, dir_) {
  const bool has_run_file = read_run_file();
  rows_file_ = disk_.open(rows_path(dir_));
  rows_size_ = rows_file_->size();
  require_utf8(dir_, rows_file_->read(0, 2));
  if (!has_run_file && rows_file_->size() > 0) run_file_ = reconstruct_from_rows(dir_);
  recover_rows();
  run_file_changed_ = true;
  write();
}

bool RunStore::read_run_file() {
  std::optional<RunFile> found;
  try {
    found = RunFile::read(dir_, disk_);
  } catch (const Malformed& error) {
    const std::string path = run_file_path(dir_);
    if (std::rename(path.c_str(), (path + ".damaged").c_str()) != 0)
      os::throw_failure("move", path);
    complain_(
        fmt::format("run.json is damaged, and is kept as run.json.damaged: {}", error.what()));
  }
  if (found) run_file_ = std::move(*found);
  return found.has_value();
}

void RunStore::recover_rows() {
  Journal::Content content = journal_.read();
  run_file_.history.marks = std::move(content.marks);
  std::erase_if(run_file_.history.marks.saved,
                [](const auto& entry) { return entry.second.empty(); });
  const std::uint64_t size = rows_file_->size();
  for (const auto& [offset, rows] : content.appends) {
    const std::uint64_t end = size + pending_.rows.size();
    if (end < offset || end - offset >= rows.size()) continue;
    const std::string appended = offset < size
                                     ? rows_file_->read(offset, size - offset) + pending_.rows
                                     : pending_.rows.substr(offset - size);
    if (rows.starts_with(appended)) pending_.rows += rows.substr(appended.size());
  }
  if (pending_.rows.empty()) end_torn_line();
  if (history().attempts.empty()) return;
  const core::AttemptHeader& newest = history().attempts.rbegin()->second.header;
  counted_ = {newest.number, std::min(newest.lost_rows, rows_in(pending_.rows))};
}

// So that readers skip it, and not the next one too.
void RunStore::end_torn_line() {
  if (rows_size_ > 0 && rows_file_->read(rows_size_ - 1, 1) != "\n") pending_.rows.insert(0, "\n");
}

void RunStore::follow_the_name() {
  const bool is_displaced = rows_file_->is_displaced();
  if (!is_displaced && rows_file_->size() == rows_size_) return;
  if (is_displaced) rows_file_ = disk_.open(rows_path(dir_));
  rows_size_ = rows_file_->size();
  end_torn_line();
  journal_.spend();
  unsynced_ = true;
  complain_(
      fmt::format("another program has {} metrics.jsonl, which may now lack rows; later rows go "
                  "to the file of that name",
                  is_displaced ? "replaced or removed" : "changed"));
}

// Ranks join in crowds, and none waits for this. One that leaves does, and is never heard again.
bool RunStore::is_urgent(const core::RecordUpdate::SeatChange& change) {
  const core::SeatState before = history().attempts.at(change.attempt).seats.at(change.rank).state;
  if (before != core::SeatState::never_seen || change.seat.state != core::SeatState::connected)
    return before != change.seat.state;
  next_renewal_ = std::min(next_renewal_, end_of_crowd_);
  return false;
}

void RunStore::add(const core::RecordUpdate& update) {
  run_file_changed_ =
      run_file_changed_ || !update.attempts.empty() ||
      std::ranges::any_of(update.seats, [&](const auto& change) { return is_urgent(change); });
  run_file_outdated_ = run_file_outdated_ || !update.seats.empty();
  const std::size_t known_attempts = history().attempts.size();
  run_file_.apply(update, system_.wall_time());
  if (history().attempts.size() > known_attempts) opening_ = run_file_.text();
  for (const core::AttemptHeader& header : update.attempts) open_on_disk_.insert(header.number);
  for (const auto& change : update.seats) open_on_disk_.insert(change.attempt);
  marks_changed_ = marks_changed_ || !update.marks.calls.empty() || !update.marks.saved.empty();
  pending_.marks.update(update.marks);
  // The journal does not wait for the disk with a row of `reduce`, and no rank sends one again.
  if (!update.marks.rounds.empty())
    next_sync_ = std::min(next_sync_, system_.now() + std::chrono::milliseconds(500));
  for (const core::SharedRow& row : update.rows) {
    if (!shortfall_.cause.empty() && pending_.rows.size() > most_unwritten_bytes) {
      if (newly_dropped_rows_++ == 0)
        complain_("the disk has been failing so long that rows are dropped");
      ++shortfall_.dropped_rows;
      count_lost_rows(row->attempt, 1);
      continue;
    }
    append_line(pending_.rows, *row);
    ++shortfall_.kept_rows;
  }
}

void RunStore::count_lost_rows(core::AttemptNumber number, std::int64_t more) {
  const auto attempt = history().attempts.find(number);
  if (more == 0 || attempt == history().attempts.end()) return;
  run_file_.set_lost_rows(number,
                          attempt->second.header.lost_rows + static_cast<std::uint64_t>(more));
  run_file_outdated_ = true;
}

// While an attempt runs, its workers still have their calls, and would send them to the next chief.
void RunStore::count_kept_rows() {
  shortfall_.kept_rows = rows_in(pending_.rows);
  if (history().attempts.empty()) return;
  const core::AttemptHeader& newest = history().attempts.rbegin()->second.header;
  const bool has_ended = newest.outcome != core::AttemptOutcome::running;
  const std::pair now(newest.number, has_ended ? shortfall_.kept_rows : 0);
  if (now == counted_) return;
  count_lost_rows(counted_.first, -static_cast<std::int64_t>(counted_.second));
  counted_ = now;
  count_lost_rows(counted_.first, static_cast<std::int64_t>(counted_.second));
}

bool RunStore::write() {
  std::string failure;
  const auto attempt = [&](auto step) {
    try {
      step();
    } catch (const Error& error) {
      failure = error.what();
    }
  };
  // The journal's marks mean nothing without their attempt, so that comes first.
  attempt([&] {
    if (opening_) write_run_file(*opening_);
    opening_.reset();
    if (marks_changed_ || !pending_.rows.empty()) append_rows();
  });
  count_kept_rows();
  // And its end comes last, as the next chief would turn away the workers that have these rows.
  attempt([&] {
    if (!run_file_changed_ && (!run_file_outdated_ || system_.now() < next_renewal_)) return;
    run_file_.move_out_earlier_configs([&](const std::string& name, const std::string& json) {
      const std::string path = dir_ + "/" + name;
      if (disk_.read(path) != json) disk_.replace(path, json);
    });
    write_run_file(run_file_.text());
    run_file_changed_ = run_file_outdated_ = false;
    opening_.reset();
    open_on_disk_.clear();
  });
  if (std::exchange(shortfall_.cause, failure).empty() != failure.empty()) {
    complain_(failure.empty()
                  ? fmt::format("the disk takes rows again; {} dropped",
                                core::counted(std::exchange(newly_dropped_rows_, 0), "row"))
                  : failure + "; training goes on, and rows are kept for another try");
  }
  return failure.empty();
}

void RunStore::write_run_file(const std::string& text) {
  constexpr double renewed_bytes_per_second = 100'000;
  disk_.revise(run_file_path(dir_), text);
  // For a small job that is at once.
  end_of_crowd_ =
      system_.now() + (std::chrono::milliseconds(64) * (text.size() / (16 * limits::kib)));
  // The text grows as ranks join and fail, perhaps when the disk is full already.
  const std::uint64_t room = (2 * text.size()) + (16 * limits::kib);
  if (room > reserved_bytes_) disk_.reserve(reserve_path(dir_), reserved_bytes_ = 2 * room);
  const core::Seconds rest(static_cast<double>(text.size()) / renewed_bytes_per_second);
  next_renewal_ = system_.now() + core::to_duration(rest);
}

void RunStore::forget_spent_marks() {
  const auto is_over = [&](core::AttemptNumber number) {
    const auto attempt = history().attempts.find(number);
    return attempt == history().attempts.end() ||
           (!attempt->second.may_resume() && !open_on_disk_.contains(number));
  };
  core::Marks& marks = run_file_.history.marks;
  std::erase_if(marks.calls, [&](const auto& entry) {
    const auto& [attempt, guest, phase] = entry.first;
    const auto is_forgotten = [](const auto& sender) { return sender.second.empty(); };
    return guest.empty() ? is_over(attempt)
                         : std::ranges::all_of(entry.second.entries(), is_forgotten);
  });
  std::erase_if(marks.steps, [&](const auto& entry) {
    return is_over(std::get<0>(entry.first)) || entry.second.highest() < 0;
  });
  std::erase_if(marks.saved, [&](const auto& entry) {
    return is_over(std::get<0>(entry.first)) || entry.second.empty();
  });
  std::erase_if(marks.rounds, [&](const auto& entry) { return is_over(entry.first.first); });
}

void RunStore::append_rows() {
  follow_the_name();
  pending_.offset = rows_size_;
  if (journal_.is_spent()) {
    sync_rows();
    forget_spent_marks();
    pending_.marks = history().marks;
    journal_.replace_with(pending_);
  } else {
    // No worker sends a row of `reduce` again, so only new marks are worth the wait for the disk.
    journal_.append(pending_, marks_changed_);
  }
  pending_.marks = {};
  marks_changed_ = false;
  unsynced_ = true;
  const std::uint64_t end = rows_size_ + pending_.rows.size();
  try {
    rows_file_->append(pending_.rows);
  } catch (const Error&) {
    rows_size_ = end - pending_.rows.size();
    throw;
  }
  rows_size_ = end;
}

void RunStore::sync_rows() {
  if (unsynced_ && rows_file_->size() > 0) rows_file_->sync();
  unsynced_ = false;
}

void RunStore::sync_if_due() {
  if (system_.now() < next_sync_) return;
  next_sync_ = system_.now() + std::chrono::seconds(5);
  sync();
}

void RunStore::sync() {
  try {
    sync_rows();
    sync_fails_ = false;
  } catch (const Error& error) {
    if (!std::exchange(sync_fails_, true)) complain_(error.what());
  }
}

void RunStore::give_up() try {
  complain_(core::counted(newly_dropped_rows_ + shortfall_.kept_rows, "row") +
            " could not be written");
  disk_.replace_using(reserve_path(dir_), run_file_path(dir_), run_file_.text());
} catch (const Error& error) {
  complain_(error.what());
}

void RunStore::close() {
  next_renewal_ = {};
  if (!write()) return give_up();
  disk_.remove(reserve_path(dir_));
  sync();
  if (unsynced_) return;
  const auto may_resume = [](const auto& entry) { return entry.second.may_resume(); };
  if (std::ranges::none_of(history().attempts, may_resume)) return journal_.remove();
  try {
    forget_spent_marks();
    journal_.replace_with({history().marks, rows_size_});
  } catch (const Error& error) {
    complain_(error.what());
  }
}

}  // namespace gatherd::record
