#include <filesystem>
#include <random>

#include "record/excerpt.h"
#include "record/row_index.h"
#include "record/run_store.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/scratch_directory.h"

namespace gatherd::record {
namespace {

TEST_CASE("an append that a crash cut short at any byte is finished by the next chief") {
  const test::ScratchDirectory scratch;
  const std::string& dir = scratch.path();
  const Complain fail = [](const std::string& text) { FAIL(text); };
  const auto row = [](int step) { return std::make_shared<const Dict>(Dict{{"step", step}}); };
  const std::string first = "{\"step\":0}\n";
  const std::string all = first + "{\"step\":1}\n{\"step\":2}\n";

  for (std::size_t size = first.size(); size <= all.size(); ++size) {
    std::filesystem::remove_all(dir);
    os::make_directories(dir);
    {
      RunStore crashing(dir, fail);
      crashing.add({.rows = {row(0)}, .attempts = {{.world_size = 1}}});
      crashing.write();
      crashing.add({.rows = {row(1), row(2)}, .marks = {{0, {0, {{0, 5}}, {{"train", 2}}}}}});
      crashing.write();
    }
    std::filesystem::resize_file(rows_path(dir), size);
    const RunStore next(dir, fail);
    CHECK(os::read_file(rows_path(dir), 1000) == all);
    CHECK(next.history().attempts.at(0).marks.at(0).batches.at(0) == 5);
    CHECK(next.history().attempts.at(0).marks.at(0).steps.at("train") == 2);
  }
}

TEST_CASE("the row index sorts more entries than it keeps in memory") {
  for (const std::size_t count : {0, 1, 300, 301, 5000}) {
    RowIndex index(300);
    std::mt19937_64 random(count);
    std::vector<RowIndex::Entry> expected;
    for (std::size_t i = 0; i < count; ++i)
      index.add(expected.emplace_back(
          RowIndex::Entry{random() % 3, static_cast<std::int64_t>(random() % 99), 0, 0, i, 1}));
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
