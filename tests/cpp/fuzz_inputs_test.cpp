// Replays what the fuzzers start from, and every input with which one has found a fault.
#include <filesystem>
#include <map>

#include "os/file.h"
#include "tests/cpp/catch.h"
#include "tests/fuzz/targets.h"

namespace gatherd::test {
namespace {

TEST_CASE("the fuzzers' kept inputs do no harm") {
  const std::map<std::string, void (*)(std::string_view)> targets = {
      {"wire", fuzz::wire},
      {"objects", fuzz::objects},
      {"worker_lines", fuzz::worker_lines},
      {"record_files", fuzz::record_files},
      {"recorder_dumps", fuzz::recorder_dumps},
      {"relays", fuzz::relays},
      {"secrets", fuzz::secrets},
      {"lanes", fuzz::lanes}};
  for (const auto& target : targets) {
    for (const auto& file : std::filesystem::directory_iterator(
             GATHERD_SOURCE_DIR "/tests/fuzz/inputs/" + target.first)) {
      INFO(file.path());
      CHECK_NOTHROW(target.second(os::read_file(file.path(), SIZE_MAX).value_or("")));
    }
  }
}

}  // namespace
}  // namespace gatherd::test
