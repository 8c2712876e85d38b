#include "record/run_store.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "core/wording.h"
#include "os/process.h"
#include "proto/json.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "record/row_reader.h"

namespace gatherd::record {
namespace {

constexpr std::size_t most_unwritten_bytes = 64 * limits::mib;

/// The attempts that the rows name, which is all that can be known without `run.json`.
RunFile reconstruct_from_rows(const std::string& dir) {
  RunFile file;
  RowReader reader(dir);
  while (const auto line = reader.next()) {
    const auto row = parse_row(*line);
    if (!row) continue;
    const proto::JsonFields fields(*row);
    const auto number = static_cast<core::AttemptNumber>(fields.integer("attempt"));
    file.history.attempts[number].header = {.number = number,
                                            .outcome = core::AttemptOutcome::interrupted};
    file.periods.try_emplace(number, RunFile::Period{fields.number("time")});
  }
  return file;
}

}  // namespace

RunStore::RunStore(std::string dir, Complain complain)
    : dir_(std::move(dir)), complain_(std::move(complain)), journal_(dir_) {
  read_run_file();
  rows_file_ = os::open_file(rows_path(dir_), O_RDWR | O_CREAT | O_APPEND);
  recover_rows();
  run_file_changed_ = true;
  write();
}

void RunStore::read_run_file() {
  std::optional<RunFile> found;
  try {
    found = RunFile::read(dir_);
  } catch (const proto::Malformed& error) {
    const std::string path = run_file_path(dir_);
    if (std::rename(path.c_str(), (path + ".damaged").c_str()) != 0)
      os::throw_failure("move", path);
    complain_(
        fmt::format("run.json is damaged, and is kept as run.json.damaged: {}", error.what()));
  }
  if (found) {
    run_file_ = std::move(*found);
  } else if (os::open_if_present(rows_path(dir_))) {
    run_file_ = reconstruct_from_rows(dir_);
  }
}

void RunStore::recover_rows() {
  const std::uint64_t size = os::size_of(rows_file_);
  if (auto entry = journal_.read()) {
    for (auto& [number, marks] : entry->marks) {
      const auto attempt = run_file_.history.attempts.find(number);
      if (attempt != run_file_.history.attempts.end())
        attempt->second.marks.push_back(std::move(marks));
    }
    if (size >= entry->offset && size - entry->offset < entry->rows.size()) {
      const std::string appended = os::read_at(rows_file_, entry->offset, size - entry->offset);
      if (entry->rows.starts_with(appended)) pending_.rows = entry->rows.substr(appended.size());
    }
  }
  // A line that cannot be completed is ended, so that readers skip it and not the next one too.
  if (pending_.rows.empty() && size > 0 && os::read_at(rows_file_, size - 1, 1) != "\n") {
    pending_.rows = "\n";
  }
}

void RunStore::add(const core::RecordUpdate& update) {
  run_file_changed_ = run_file_changed_ || !update.attempts.empty() ||
                      std::ranges::any_of(update.seats, [&](const auto& change) {
                        return change.seat.state !=
                               history().attempts.at(change.attempt).seats.at(change.rank).state;
                      });
  run_file_outdated_ = run_file_outdated_ || !update.seats.empty();
  run_file_.apply(update, os::wall_time());
  marks_changed_ = marks_changed_ || !update.marks.empty();
  for (const core::Row& row : update.rows) {
    if (failing_ && pending_.rows.size() > most_unwritten_bytes) {
      if (dropped_rows_++ == 0)
        complain_("the disk has been failing so long that rows are dropped");
      continue;
    }
    proto::append_json(pending_.rows, *row);
    pending_.rows += '\n';
  }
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
  // In this order, so that the journal's attempts are in run.json, if that can be written at all.
  attempt([&] {
    constexpr double renewed_bytes_per_second = 100'000;
    if (!run_file_changed_ && (!run_file_outdated_ || os::now() < next_renewal_)) return;
    const auto size = static_cast<double>(run_file_.write(dir_));
    next_renewal_ = os::now() + core::to_duration(core::Seconds(size / renewed_bytes_per_second));
    run_file_changed_ = run_file_outdated_ = false;
  });
  attempt([&] {
    if (marks_changed_ || !pending_.rows.empty()) append_rows();
  });
  if (std::exchange(failing_, !failure.empty()) != failing_) {
    complain_(failing_ ? failure + "; training goes on, and rows are kept for another try"
                       : fmt::format("the disk takes rows again; {} dropped",
                                     core::counted(std::exchange(dropped_rows_, 0), "row")));
  }
  return !failing_;
}

void RunStore::append_rows() {
  pending_.marks.clear();
  for (const auto& [number, attempt] : history().attempts) {
    if (!attempt.may_resume()) continue;
    for (const core::LogMarks& marks : attempt.marks) pending_.marks.emplace(number, marks);
  }
  pending_.offset = os::size_of(rows_file_);
  journal_.write(pending_);
  marks_changed_ = false;
  const std::size_t written = os::write_fully(rows_file_.get(), pending_.rows);
  const bool whole = written == pending_.rows.size();
  const std::string failure = whole ? "" : os::failure_text("write", rows_path(dir_));
  pending_.rows.erase(0, written);
  unsynced_ = true;
  if (!whole) throw Error(failure);
}

void RunStore::sync() {
  if (std::exchange(unsynced_, false)) fdatasync(rows_file_.get());
}

void RunStore::close() {
  next_renewal_ = {};
  if (!write()) {
    const auto kept = static_cast<std::uint64_t>(std::ranges::count(pending_.rows, '\n'));
    complain_(core::counted(dropped_rows_ + kept, "row") + " could not be written");
    return;
  }
  sync();
  const auto may_resume = [](const auto& entry) { return entry.second.may_resume(); };
  if (std::ranges::none_of(history().attempts, may_resume)) return journal_.remove();
  try {
    if (!pending_.marks.empty()) journal_.replace_with(pending_);
  } catch (const Error& error) {
    complain_(error.what());
  }
}

}  // namespace gatherd::record
