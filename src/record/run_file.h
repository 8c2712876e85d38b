#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/chief/shared/history.h"
#include "record/disk.h"
#include "record/paths.h"

namespace gatherd::record {

/// The version of the run directory's layout and files.
inline constexpr std::int64_t format_version = 3;

/// Equal configs get the same name.
std::string config_file_name(const std::string& json);

/// `run.json`: the attempts, and how each ended.
struct RunFile {
  struct Period {
    double started = 0;
    std::optional<double> ended{};
  };

  /// An attempt's part of the text, in pieces that are empty once `apply` has changed them.
  struct Text {
    std::string head;
    std::vector<std::string> seats;
  };

  /// Without the marks, which are the journal's.
  core::RunHistory history{};
  std::map<core::AttemptNumber, Period> periods{};
  std::map<core::AttemptNumber, Text> texts{};
  /// For an attempt whose config is not in its header, the file of the run directory that has it.
  std::map<core::AttemptNumber, std::string> config_files{};
  /// What late endings have changed in the findings of the file, as the lines for `on_finding`.
  std::vector<std::string> unannounced{};

  /// Empty if there is none. Throws `Malformed` if it is damaged, and another `Error` if it cannot
  /// be read or is of a later format.
  static std::optional<RunFile> read(const std::string& dir, Disk& disk = Disk::real());
  /// Empty also if it is damaged, and `damage` then says how, unless it is null.
  static std::optional<RunFile> read_unless_damaged(const std::string& dir,
                                                    std::string* damage = nullptr);
  /// Without reading all of a file of this format, which may have a million ranks.
  static void refuse_later_format(const std::string& dir);
  [[nodiscard]] std::string text();

  /// `now` is in seconds since the Unix epoch.
  void apply(const core::RecordUpdate& update, double now);
  void set_lost_rows(core::AttemptNumber number, std::uint64_t rows);

  /// Hands each large config but the newest to `save`, with a file name, and then forgets it. Equal
  /// configs get the same name. So a job that restarts often does not make the text grow.
  void move_out_earlier_configs(
      const std::function<void(const std::string& name, const std::string& json)>& save);
};

}  // namespace gatherd::record
