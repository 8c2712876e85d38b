// Every reader of a run directory, on one in which each file holds the input.
#include "base/row_format.h"
#include "daemon/view/csv_table.h"
#include "daemon/view/feed_text.h"
#include "daemon/view/sparklines.h"
#include "daemon/view/status_text.h"
#include "record/incidents.h"
#include "record/reading/columns.h"
#include "record/reading/time_account.h"
#include "record/reading/value_feed.h"
#include "record/run_file.h"
#include "record/writing/journal.h"
#include "tests/cpp/scratch_directory.h"
#include "tests/fuzz/targets.h"

namespace gatherd::fuzz {
namespace {

void require_inert(const std::string& text) {
  require(text.find_first_of("\x1b\r") == std::string::npos, "the output has a control character");
}

void export_rows(const std::string& dir) {
  cli::CsvTable table;
  record::JoinedRows rows(
      dir, {.inspect = [&](const Row& row, std::uint64_t /*offset*/) { table.add_columns(row); }});
  require_inert(table.header());
  std::int64_t exported = 0;
  while (const auto row = rows.next()) {
    ++exported;
    require_inert(table.line_of(*row));
    require(parse_row(line_of(*row)).has_value(), "a row that was written does not read");
  }
  const Dict columns = record::read_columns(dir, true, [](double /*done*/) {});
  require(columns.at("current").as<Array>().shape[0] == exported, "a table lacks rows of export");
  for (record::ValueFeed feed(dir, false, 1); !feed.finished();) feed.next();
}

void view(const std::string& dir) {
  const cli::Terminal terminal{.is_interactive = true, .columns = 40, .lines = 24};
  cli::ViewedRun run({dir, ""}, false);
  require_inert(cli::status_text(run.status(false), terminal));
  cli::Feed feed(run, {.last = 3});
  cli::FeedText text;
  cli::Sparklines curves;
  while (const auto item = feed.next()) {
    require_inert(text.line_of(*item, terminal) + text.line_of(*item, {}));
    if (const auto& row = item->row) curves.add(*row);
  }
  require_inert(curves.text(terminal, 10));
}

void account_for_time(const std::string& dir) {
  os::replace_file(
      dir + "/run.json",
      R"({"format":3,"attempts":[{"attempt":0,"outcome":"completed",)"
      R"("world_size":1,"started":0,"ended":100,"ranks":[{"rank":0,"state":"closed"}]}]})");
  try {
    const Value account = record::time_account(dir);
    require(std::abs(account.at("seconds").number() - 100) < 1, "the kinds do not add up");
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with("this run has no account"), error.what());
  }
}

}  // namespace

void record_files(std::string_view input) {
  static const test::ScratchDirectory scratch;
  const std::string& dir = scratch.path();
  for (const char* name :
       {"/metrics.jsonl", "/chief.log", "/run.json", "/chief.journal", "/time.jsonl"})
    os::replace_file(dir + name, input);
  os::make_directories(dir + "/incidents");
  os::replace_file(dir + "/incidents/1-attempt-0.json", input);
  os::make_directories(dir + "/endings");
  os::replace_file(dir + "/endings/attempt-0-rank-0.json", input);
  static_cast<void>(record::saved_stacks(dir, 0));
  static_cast<void>(record::Journal(record::Disk::real(), dir).read());
  try {
    record::require_run(dir);
  } catch (const Error&) {
    return;
  }
  export_rows(dir);
  view(dir);
  account_for_time(dir);
}

}  // namespace gatherd::fuzz
