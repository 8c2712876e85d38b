#include <cmath>
#include <filesystem>
#include <random>

#include "base/row_format.h"
#include "gatherd/run_reader.h"
#include "os/file.h"
#include "record/reading/excerpt.h"
#include "record/reading/row_index.h"
#include "record/writing/run_store.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/scratch_directory.h"

namespace gatherd::record {
namespace {

TEST_CASE("an append that a crash cut short at any byte is finished by the next chief") {
  const test::ScratchDirectory scratch;
  const std::string& dir = scratch.path();
  const Complain fail = [](const std::string& text) { FAIL(text); };
  const auto row = [](int step) { return std::make_shared<const Row>(Row{.step = step}); };
  const std::string first = line_of(*row(0));
  const std::string all = first + line_of(*row(1)) + line_of(*row(2));
  core::Marks marks;
  core::CallSet calls;
  calls.add({0, 5});
  marks.calls[{0, "", "train"}].set(0, calls);
  marks.steps[{0, "train", 0}].insert(2, 8);

  for (std::size_t size = 0; size <= all.size(); size += size < first.size() ? 20 : 1) {
    std::filesystem::remove_all(dir);
    os::make_directories(dir);
    {
      RunStore crashing(dir, fail);
      crashing.add({.rows = {row(0)}, .attempts = {{.world_size = 1}}});
      crashing.write();
      crashing.add({.rows = {row(1), row(2)}, .marks = marks});
      crashing.write();
    }
    std::filesystem::resize_file(rows_path(dir), size);
    const RunStore next(dir, fail);
    CHECK(os::read_file(rows_path(dir), 1000) == all);
    CHECK(next.history().marks.calls_of({0, "", "train"}, 0)->first_absent() == 5);
    CHECK(next.history().marks.steps.at({0, "train", 0}).highest() == 2);
  }
}

TEST_CASE("a row has the same line after it was read, also with fields that are not known") {
  for (
      const std::string line : {
          R"({"time":1.5,"attempt":2,"source":"log","phase":"a\"b","step":3,"ranks":4,)"
          R"("metrics":{"x":"NaN","y":[1,"-Infinity"],"z":null},"text":{"t":"NaN"},)"
          R"("differs":{"d":[1]},"missing":[5,6],"nonfinite":{"x":[0]},"errors":{"e":"why"},)"
          R"("contributors":{"y":1},"group":{"name":"g","ranks":[0,1]},"late":true,)"
          R"("per_rank":{"x":["Infinity"]},"of_a_later_release":{"a":1}})",
          R"({"time":0.0,"attempt":0,"phase":"","step":0,"metrics":{},"ranks":"all","missing":[-1]})",
      }) {
    CHECK(line_of(parse_row(line).value_or(Row{})) == line + "\n");
  }
}

TEST_CASE("the reader gives the rows of a released run, with non-finite numbers as doubles") {
  RunReader reader(GATHERD_SOURCE_DIR "/tests/runs/format-1");
  std::size_t rows = 0;
  std::size_t nonfinite = 0;
  while (const auto row = reader.next()) {
    ++rows;
    CHECK(row->other.empty());
    for (const auto& [key, ranks] : row->nonfinite)
      nonfinite += std::isfinite(row->metrics.at(key).as<double>()) ? 0 : 1;
  }
  CHECK(reader.finished());
  CHECK(rows == 6);
  CHECK(nonfinite > 0);
}

TEST_CASE("the row index sorts more entries than it keeps in memory") {
  for (const std::size_t count : {0, 1, 300, 301, 5000}) {
    RowIndex index(300);
    std::mt19937_64 random(count);
    std::vector<RowIndex::Entry> expected;
    for (std::size_t i = 0; i < count; ++i)
      index.add(
          expected.emplace_back(RowIndex::Entry{static_cast<std::uint32_t>(random() % 3), 0,
                                                static_cast<std::int64_t>(random() % 99), i, 1}));
    std::ranges::sort(expected);
    std::vector<RowIndex::Entry> sorted;
    while (const auto entry = index.next()) sorted.push_back(*entry);
    CHECK((sorted == expected));
  }
}

TEST_CASE("excerpts follow the log through its rotations, and count entries and not lines") {
  const test::ScratchDirectory scratch;
  const std::string& dir = scratch.path();
  const auto rotate_and_write = [&](std::string_view text) {
    std::error_code absent;
    for (int age = older_log_files; age > 0; --age)
      std::filesystem::rename(log_path(dir, age - 1), log_path(dir, age), absent);
    os::replace_file(log_path(dir), text);
  };
  proto::ExcerptQuery query{.of_log = true};
  const auto read_on = [&] {
    std::string text;
    for (Excerpt excerpt{.at_end = false}; !excerpt.at_end; text += excerpt.lines) {
      excerpt = read_excerpt(dir, query);
      query = {.of_log = true, .from = excerpt.next};
    }
    return text;
  };
  rotate_and_write("1\n2");
  CHECK(read_on() == "1\n");
  rotate_and_write("3\n  more\n");
  rotate_and_write("4\n");
  CHECK(read_on() == "23\n  more\n4\n");
  CHECK(read_on().empty());
  query.last_entries = 2;
  CHECK(read_on() == "3\n  more\n4\n");
}

}  // namespace
}  // namespace gatherd::record
