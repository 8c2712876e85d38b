#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/row_format.h"
#include "base/text.h"
#include "core/wording.h"
#include "daemon/commands.h"
#include "daemon/signals.h"
#include "daemon/view/csv_table.h"
#include "daemon/view/terminal.h"
#include "record/launches.h"
#include "record/reading/joined_rows.h"
#include "record/reading/line_reader.h"

namespace gatherd::cli {
namespace {

class Export {
 public:
  explicit Export(const ExportCommand& command)
      : keys_(command.keys),
        as_csv_(command.format == "csv"),
        dir_(required_directory(command.dir)) {
    record::require_run(dir_);
  }

  void print_current_values() {
    record::JoinedRows rows(
        dir_, {.wanted = keys_.choice(), .inspect = [&](const Row& row) { add_columns(row); }});
    add_columns(rows.timeline());
    if (any_row_lacks_a_rank_ && does_a_current_row_lack_a_rank(rows.lines()))
      table_.add_missing_column();
    print_header();
    while (const auto row = rows.next()) print(*row);
    output_.flush();
    tell(rows.replaced(), "that a rewind or a later attempt replaced");
    tell(rows.outvoted(), "that half of the ranks or fewer logged again");
    tell(rows.too_late(), "that came too late to amend a row");
  }

  void print_every_row() {
    record::Timeline timeline;
    record::note_launches(dir_, timeline);
    // The run may grow meanwhile, and a later row may have a key with no column.
    const std::int64_t rows = for_each_row(INT64_MAX, [&](Row& row, std::int64_t order) {
      timeline.note(row, order);
      if (keys_.narrow(row) && !row.missing.empty()) table_.add_missing_column();
      add_columns(row);
    });
    timeline.settle();
    add_columns(timeline);
    print_header();
    for_each_row(rows, [&](Row& row, std::int64_t order) {
      if (!keys_.narrow(row)) return;
      if (timeline.has_laps()) {
        std::uint32_t lap = 0;
        for (const auto& value : timeline.find(row, order)) lap = std::max(lap, value.origin.lap());
        row.lap = lap;
      }
      print(row);
    });
    output_.flush();
  }

 private:
  /// Returns how many there were. Unreadable lines are told of only if there is no limit.
  std::int64_t for_each_row(std::int64_t most, const auto& visit) {
    record::LineReader reader(dir_);
    if (most != INT64_MAX) reader.keep_quiet();
    std::int64_t rows = 0;
    while (const auto line = rows < most ? reader.next() : std::nullopt) {
      if (auto row = reader.row_of(*line)) visit(*row, rows++);
    }
    return rows;
  }

  void add_columns(const record::Timeline& timeline) {
    if (timeline.has_laps()) table_.add_lap_column();
    for (const record::Timeline::Series& series : timeline.all_series()) {
      if (series.prefix.size() > series.phase.size() + 1) table_.add_group_column();
    }
  }

  void add_columns(const Row& row) {
    if (!as_csv_) return;
    table_.add_columns(row);
    any_row_lacks_a_rank_ = any_row_lacks_a_rank_ || !row.missing.empty() || row.late;
  }

  /// The header comes first, and a later row may have amended each one that did.
  bool does_a_current_row_lack_a_rank(std::uint64_t lines) {
    record::JoinedRows rows(dir_,
                            {.wanted = keys_.choice(), .most_lines = lines, .is_quiet = true});
    while (const auto row = rows.next()) {
      if (!row->missing.empty()) return true;
    }
    return false;
  }

  void print_header() {
    if (as_csv_) output_.print(table_.header());
  }
  void print(const Row& row) { output_.print(as_csv_ ? table_.line_of(row) : line_of(row)); }

  static void tell(const record::JoinedRows::LeftOut& left_out, std::string_view why) {
    if (left_out.count == 0) return;
    report("note", fmt::format("left out {} {}, first {}; --all shows every row",
                               core::counted(left_out.count, "value"), why, left_out.first));
  }

  const KeyFilter& keys_;
  bool as_csv_;
  std::string dir_;
  bool any_row_lacks_a_rank_ = false;
  CsvTable table_;
  Output output_;
};

/// Arrow's writer comes with the Python package.
[[noreturn]] void export_as_parquet(const ExportCommand& command) {
  if (command.output.empty()) throw InvalidArgument("--format parquet needs a file, with -o");
  std::vector<std::string> arguments = {"parquet", "--output=" + command.output};
  for (const std::string& glob : command.keys.globs) arguments.push_back("--keys=" + glob);
  if (command.all) arguments.emplace_back("--all");
  arguments.insert(arguments.end(), {"--", required_directory(command.dir)});
  hand_over_to_python("export --format parquet", std::move(arguments));
}

/// Until the process ends.
void remove_on_signal(const std::string& path) {
  static std::string doomed;
  doomed = path;
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int signal) {
    unlink(doomed.c_str());
    static_cast<void>(raise(signal));
  };
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    if (!is_ignored(signal)) sigaction(signal, &action, nullptr);
  }
}

/// Standard output goes there meanwhile. An old file stays whole until the new one is.
void write_output(const std::string& path, const std::function<void()>& print) {
  namespace fs = std::filesystem;
  const std::string name = fs::path(path).filename();
  if (name == "metrics.jsonl" || name == "run.json") {
    throw InvalidArgument(
        fmt::format("{} is the name of a file of a run; choose another with -o", quote(path)));
  }
  const fs::file_status old = fs::status(path);
  const bool is_stream = exists(old) && !is_regular_file(old);
  const std::string target = os::real_path(path);
  const std::string draft = is_stream ? path : fmt::format("{}.{}.partial", target, getpid());
  if (exists(old) && access(path.c_str(), W_OK) != 0) os::throw_failure("write", path);
  if (!is_stream) remove_on_signal(draft);
  const os::Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666));
  if (!file || dup2(file.get(), STDOUT_FILENO) < 0) os::throw_failure("write", path);
  if (is_stream) return print();
  try {
    if (exists(old)) fs::permissions(draft, old.permissions());
    print();
    if (!os::sync(file) || rename(draft.c_str(), target.c_str()) != 0)
      os::throw_failure("write", path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace

int execute(const ExportCommand& command) {
  if (command.format == "parquet") export_as_parquet(command);
  Export run(command);
  const auto print = [&] { command.all ? run.print_every_row() : run.print_current_values(); };
  command.output.empty() ? print() : write_output(command.output, print);
  return 0;
}

}  // namespace gatherd::cli
