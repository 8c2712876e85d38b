#pragma once

#include <deque>
#include <set>

#include "record/reading/line_reader.h"
#include "record/writing/tensorboard.h"

namespace gatherd::record {

/// The chief's own reader of its record. It feeds TensorBoard, and tells the log when the job goes
/// back. It first reads what earlier chiefs wrote, a little at a time. Not thread-safe.
class LiveCurves {
 public:
  struct Options {
    bool tensorboard = true;
    Complain complain;
    /// These get news for the log, and a warning that a rank should print too.
    std::function<void(const std::string&)> inform = [](const std::string& /*text*/) {};
    std::function<void(const std::string&)> warn = [](const std::string& /*text*/) {};
  };

  /// `run` is what earlier chiefs left.
  LiveCurves(const std::string& dir, const RunFile& run, Options options);

  /// `run` has the update already.
  void add(const core::RecordUpdate& update, const RunFile& run);
  /// Goes on with the rows that it has, as far as that takes little time.
  void write(bool for_the_last_time = false);
  [[nodiscard]] bool is_catching_up() const { return earlier_rows_.has_value(); }

 private:
  void catch_up(core::Duration most);
  void follow(core::SharedRow row);
  void settle();
  void tell_of(const GoingBack& news);
  void warn_of_minorities(bool has_ended);

  Options options_;
  Timeline timeline_;
  std::optional<TensorBoard> tensorboard_;
  std::optional<LineReader> earlier_rows_;
  std::uint64_t earlier_bytes_;
  /// The chief's own rows, while it is catching up.
  std::deque<core::SharedRow> waiting_;
  std::size_t waiting_bytes_ = 0;
  /// Those that the timeline has, and TensorBoard gets once that is settled.
  std::vector<std::pair<core::SharedRow, std::vector<RowValue>>> unsettled_;
  std::size_t unsettled_values_ = 0;
  std::int64_t rows_ = 0;
  bool has_attempt_ended_ = false;
  bool has_given_up_ = false;
  core::Time next_settling_{};
  core::Time next_line_{};
  std::set<std::tuple<std::uint32_t, PassOrder, GoingBack::Kind>> told_;
  /// Those that may yet become majorities, and when to stop waiting for that.
  std::vector<GoingBack> minorities_;
  std::optional<core::Time> warning_due_;
  std::set<core::AttemptNumber> warned_attempts_;
};

}  // namespace gatherd::record
