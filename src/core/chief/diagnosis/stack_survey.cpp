#include "core/chief/diagnosis/stack_survey.h"

#include <algorithm>

#include "proto/wire_limits.h"

namespace gatherd::core {

Dict StackSurvey::Answer::to_dict() const {
  return {{"ranks", List(ranks.begin(), ranks.end())}, {is_known ? "stack" : "problem", text}};
}

void StackSurvey::begin(Time now, const Roster& roster, Effects& out, bool keep) {
  if (number_ == 0 || now - began_ >= 4 * tick) begin_anew(now, roster, out, keep);
}

void StackSurvey::begin_anew(Time now, const Roster& roster, Effects& out, bool keep) {
  // From the clock, so that an answer to an earlier chief's survey is not taken for this one's.
  number_ = static_cast<std::uint64_t>(now.time_since_epoch().count());
  began_ = now;
  if (!keep) {
    contents_.clear();
    given_.clear();
    text_bytes_ = 0;
  }
  given_.resize(roster.all().size());
  awaited_.assign(roster.all().size(), false);
  const Bytes request = proto::encode(proto::StackRequest{number_});
  for (const Rank rank : roster.ranks_that_are(SeatState::connected)) {
    awaited_[rank] = true;
    out.send(roster.peer(rank), request);
  }
}

bool StackSurvey::take(Rank from, proto::Stack stack) {
  constexpr std::size_t most_text_bytes = 4 * limits::mib;
  if (number_ == 0 || stack.survey != number_ || !awaited_[from]) return false;
  awaited_[from] = false;
  if (const Content* last = given_[from]) {
    if (last->first && !stack.is_known) return false;
    if (const auto entry = contents_.find(*last); --entry->second == 0) {
      text_bytes_ -= last->second.size();
      contents_.erase(entry);
    }
  }
  Content content(stack.is_known, std::move(stack.text));
  if (!contents_.contains(content) && text_bytes_ + content.second.size() > most_text_bytes)
    content = {false, "too many stacks differ to keep them all"};
  const auto entry = contents_.try_emplace(std::move(content), 0).first;
  if (entry->second++ == 0) text_bytes_ += entry->first.second.size();
  given_[from] = &entry->first;
  return true;
}

bool StackSurvey::is_over(Time now, const Roster& roster) const {
  return number_ == 0 || now - began_ > std::chrono::seconds(4) ||
         std::ranges::none_of(roster.all(), [&](Rank rank) {
           return awaited_[rank] && roster[rank].state == SeatState::connected;
         });
}

std::vector<StackSurvey::Answer> StackSurvey::answers(const Roster& roster) const {
  static const Content never_seen(false, "it never connected");
  static const Content gone(false, "it has gone");
  static const Content silent(false, "it did not answer: it is frozen or cut off");
  std::map<const Content*, Ranks> by_content;
  for (const Rank rank : roster.all()) {
    const Content* content = given_.empty() ? nullptr : given_[rank];
    const SeatState state = roster[rank].state;
    if (content == nullptr && state == SeatState::never_seen) content = &never_seen;
    if (content == nullptr) content = state == SeatState::connected ? &silent : &gone;
    by_content[content].push_back(rank);
  }
  std::vector<Answer> listed;
  listed.reserve(by_content.size());
  for (auto& [content, ranks] : by_content)
    listed.push_back({std::move(ranks), content->first, content->second});
  std::ranges::sort(listed, {}, [](const Answer& answer) {
    return std::pair(answer.ranks.size(), answer.ranks[0]);
  });
  return listed;
}

}  // namespace gatherd::core
