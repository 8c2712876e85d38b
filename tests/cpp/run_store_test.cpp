#include "record/run_store.h"

#include <unistd.h>

#include <filesystem>

#include "record/row_reader.h"
#include "tests/cpp/catch.h"

namespace gatherd::record {
namespace {

TEST_CASE("an append that a crash cut short at any byte is finished by the next chief") {
  std::string dir = std::filesystem::temp_directory_path() / "gatherd-test-XXXXXX";
  REQUIRE(mkdtemp(dir.data()) != nullptr);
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
  std::filesystem::remove_all(dir);
}

}  // namespace
}  // namespace gatherd::record
