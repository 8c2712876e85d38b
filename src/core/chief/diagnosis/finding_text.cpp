#include "core/chief/diagnosis/finding_text.h"

#include <fmt/format.h>

#include <set>

#include "base/text.h"
#include "core/chief/shared/advice.h"

namespace gatherd::core {

std::string ending_text(const proto::Goodbye& goodbye) {
  const std::string error = clip(goodbye.error, 2000);
  if (goodbye.signal.empty()) return "left with an error: " + error;
  const bool has_a_reason = goodbye.facts.origin == proto::ErrorFacts::Origin::own;
  return "died of " + goodbye.signal + (has_a_reason ? ", after " + error : "");
}

const proto::SideError* recent_thread_error(const Seat& seat) {
  if (!seat.place || !seat.place->of_thread) return nullptr;
  // A loop goes on for a while with what a thread has fetched ahead.
  const Time raised = seat.place_at - seat.place->of_thread->age;
  const bool is_recent = raised + std::chrono::minutes(5) >= seat.last_call_at;
  return is_recent ? &*seat.place->of_thread : nullptr;
}

std::string place_text(const Seat& seat) {
  using Activity = proto::Place::Activity;
  if (!seat.place) return {};
  const proto::Place& place = *seat.place;
  if (place.activity == Activity::keeps_the_gil)
    return "its interpreter did not answer: a native call keeps the GIL";
  if (place.file.empty()) return {};
  std::string text =
      fmt::format("{} in {} at {}:{}",
                  place.activity == Activity::loader ? "it waits for its DataLoader," : "it is",
                  place.function, place.file, place.line);
  if (place.handled) text += ", and handles " + place.handled->text;
  if (const auto* error = recent_thread_error(seat))
    text += "; one of its threads has ended with " + error->text;
  return printable(text);
}

void complete(Finding& finding, const Roster& roster) {
  if (!finding.advice.empty() && !finding.hosts.empty()) return;
  std::set<std::string_view> hosts;
  for (const Rank rank : finding.ranks) {
    const std::string& host = roster[rank].process.host;
    if (!host.empty() && hosts.size() < Finding::most_hosts) hosts.insert(host);
  }
  finding.hosts.assign(hosts.begin(), hosts.end());
  if (finding.advice.empty()) finding.advice = advice_on(finding);
}

}  // namespace gatherd::core
