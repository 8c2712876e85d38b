#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace gatherd::cli {

/// A file that may be a flight recorder's dump.
struct DumpFile {
  /// Safe to print, as `problem` is.
  std::string path;
  /// The user has named it, and not only its directory.
  bool is_named = false;
  /// Its name up to the rank.
  std::string prefix{};
  std::optional<std::int64_t> rank{};
  /// Empty if it was used.
  std::string problem{};
  /// It is a pickle of more than plain data.
  bool is_refused = false;
};

/// Gives `use` an excerpt of each dump under `paths`. If that throws `Error`, the file counts as
/// damaged. Pickles are read by Python's own library, in a process with limits of time and memory.
std::vector<DumpFile> read_dumps(
    const std::vector<std::string>& paths,
    const std::function<void(const DumpFile&, const JsonFields&)>& use);

}  // namespace gatherd::cli
