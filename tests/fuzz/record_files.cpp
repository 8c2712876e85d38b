// Every reader of a run directory, on one in which each file holds the input.
#include "base/row_format.h"
#include "daemon/view/csv_table.h"
#include "daemon/view/feed_text.h"
#include "daemon/view/sparklines.h"
#include "daemon/view/status_text.h"
#include "record/incidents.h"
#include "record/reading/cache_update.h"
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

void export_rows(const std::string& dir, std::string_view input) {
  cli::CsvTable table;
  record::JoinedRows rows(dir, {.inspect = [&](const Row& row) { table.add_columns(row); }});
  require_inert(table.header());
  std::int64_t exported = 0;
  while (const auto row = rows.next()) {
    ++exported;
    require_inert(table.line_of(*row));
    require(parse_row(line_of(*row)).has_value(), "a row that was written does not read");
  }
  record::CacheUpdate update(dir, "", UINT64_MAX, UINT64_MAX);
  while (const auto part = update.next_part())
    exported -= std::ranges::count(part->at("is_current").as<Array>().values<std::uint8_t>(), 1);
  require(exported == 0, "a table lacks rows of export");
  const Bytes state = update.state();
  const std::string_view saved = state.view().substr(sizeof(record::LineReader::Position));
  proto::Reader in(saved);
  record::Timeline timeline;
  timeline.restore(in);
  proto::Writer again;
  timeline.save(again);
  require(again.view() == saved, "a timeline is not restored as it was saved");
  require(!record::CacheUpdate(dir, state.view(), UINT64_MAX, UINT64_MAX).next_part(),
          "rows change though the record has not");
  // The input's bytes also damage that state, each at a place of its own.
  std::string damaged(state.view());
  for (std::size_t at = 0; at + 2 < std::min<std::size_t>(input.size(), 9); at += 3) {
    const auto byte = [&](std::size_t index) { return static_cast<std::uint8_t>(input[index]); };
    damaged[((byte(at) * std::size_t{256}) + byte(at + 1)) % damaged.size()] = input[at + 2];
  }
  try {
    record::CacheUpdate(dir, damaged, UINT64_MAX, UINT64_MAX).next_part();
  } catch (const Error& error) {
    require_inert(error.what());
  }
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
    const Value account = record::time_account(dir, record::redone_work(dir));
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
  export_rows(dir, input);
  view(dir);
  account_for_time(dir);
}

}  // namespace gatherd::fuzz
