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
  };

  /// A survey that has only just begun goes on, so that viewers cannot flood the ranks.
  void begin(Time now, const Roster& roster, Effects& out);
  void take(Rank from, proto::Stack stack);

  /// Whether every rank has answered, or has had its time.
  [[nodiscard]] bool is_over(Time now) const;
  /// For every rank, with the rarest answers first.
  [[nodiscard]] std::vector<Answer> answers(const Roster& roster) const;

 private:
  std::uint64_t number_ = 0;
  Time began_{};
  std::vector<bool> awaited_;
  std::map<std::pair<bool, std::string>, Ranks> answers_;
  std::size_t text_bytes_ = 0;
};

}  // namespace gatherd::core
