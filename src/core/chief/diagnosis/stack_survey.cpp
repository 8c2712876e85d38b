#include "core/chief/diagnosis/stack_survey.h"

#include <algorithm>

namespace gatherd::core {

void StackSurvey::begin(Time now, const Roster& roster, Effects& out) {
  if (number_ > 0 && now - began_ < 4 * tick) return;
  // From the clock, so that an answer to an earlier chief's survey is not taken for this one's.
  number_ = static_cast<std::uint64_t>(now.time_since_epoch().count());
  began_ = now;
  answers_.clear();
  text_bytes_ = 0;
  awaited_.assign(roster.all().size(), false);
  for (const Rank rank : roster.ranks_that_are(SeatState::connected)) {
    awaited_[rank] = true;
    out.send(roster[rank].peer, proto::StackRequest{number_});
  }
}

void StackSurvey::take(Rank from, proto::Stack stack) {
  constexpr std::size_t most_text_bytes = 4 * limits::mib;
  if (number_ == 0 || stack.survey != number_ || !awaited_[from]) return;
  awaited_[from] = false;
  std::pair answer(stack.is_known, std::move(stack.text));
  if (!answers_.contains(answer)) {
    text_bytes_ += answer.second.size();
    if (text_bytes_ > most_text_bytes) answer = {false, "too many stacks differ to keep them all"};
  }
  answers_[answer].push_back(from);
}

bool StackSurvey::is_over(Time now) const {
  return now - began_ > std::chrono::seconds(4) || std::ranges::count(awaited_, true) == 0;
}

std::vector<StackSurvey::Answer> StackSurvey::answers(const Roster& roster) const {
  auto all = answers_;
  std::vector<bool> answered(roster.all().size());
  for (const auto& [answer, ranks] : all) {
    for (const Rank rank : ranks) answered[rank] = true;
  }
  for (const Rank rank : roster.all()) {
    if (answered[rank]) continue;
    const SeatState state = roster[rank].state;
    const char* why = state == SeatState::never_seen ? "it never connected" : "it has gone";
    all[{false, state == SeatState::connected ? "it did not answer: it is frozen or cut off" : why}]
        .push_back(rank);
  }
  std::vector<Answer> listed;
  for (auto& [answer, ranks] : all) {
    std::ranges::sort(ranks);
    listed.push_back({std::move(ranks), answer.first, answer.second});
  }
  std::ranges::sort(listed, {}, [](const Answer& answer) {
    return std::pair(answer.ranks.size(), answer.ranks[0]);
  });
  return listed;
}

}  // namespace gatherd::core
