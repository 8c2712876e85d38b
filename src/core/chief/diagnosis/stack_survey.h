#pragma once

#include <map>
#include <optional>

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Asks every connected rank for its stack, and keeps each distinct answer once.
class StackSurvey {
 public:
  struct Answer {
    Ranks ranks;
    /// If not, `text` says why.
    bool is_known;
    std::string text;

    [[nodiscard]] Dict to_dict() const;
  };

  /// With `keep`, a rank's last answer stands until it gives another.
  void begin_anew(Time now, const Roster& roster, Effects& out, bool keep);
  /// A survey that has only just begun goes on, so that viewers cannot flood the ranks.
  void begin(Time now, const Roster& roster, Effects& out, bool keep);
  /// False if the answer was not asked for.
  bool take(Rank from, proto::Stack stack);

  /// Whether every rank has answered, has gone, or has had its time.
  [[nodiscard]] bool is_over(Time now, const Roster& roster) const;
  /// For every rank, with the rarest answers first.
  [[nodiscard]] std::vector<Answer> answers(const Roster& roster) const;

 private:
  using Content = std::pair<bool, std::string>;

  std::uint64_t number_ = 0;
  Time began_{};
  std::vector<bool> awaited_;
  /// With the number of ranks that gave each.
  std::map<Content, std::size_t> contents_;
  /// For each rank a key of `contents_`, or null.
  std::vector<const Content*> given_;
  std::size_t text_bytes_ = 0;
};

}  // namespace gatherd::core
