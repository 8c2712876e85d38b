// How the chief answers those who ask for the job's status.
#include "core/chief/chief_machine.h"
#include "proto/value_codec.h"

namespace gatherd::core {

JobStatus ChiefMachine::status_at(Time now) {
  JobStatus status{.time = context_.wall_time(now),
                   .dir = identity_.dir,
                   .chief = identity_.process,
                   .counters = context_.counters,
                   .guests = context_.guests.count()};
  if (!shortfall_.cause.empty()) {
    status.remarks.push_back({true, shortfall_.cause + "; the chief keeps " +
                                        counted(shortfall_.kept_rows, "row") + " for another try"});
  }
  if (attempts_.empty()) {
    status.remarks.push_back({false, "the chief is waiting for a job's first rank"});
  } else {
    attempts_.rbegin()->second.add_to(status, now);
    status.mention_earlier_losses(context_.attempts_with_losses);
  }
  return status;
}

void ChiefMachine::answer(Time now, const Peer& from, const proto::StatusQuery& query) {
  constexpr std::size_t most_queries = 16;
  if (queries_.size() < most_queries || queries_.contains(from)) queries_[from] = query;
  answer_queries(now);
}

void ChiefMachine::answer_queries(Time now) {
  using namespace std::chrono_literals;
  if (queries_.empty() || now < next_report_) return;
  JobStatus report = status_at(now);
  // Keeps viewers to a small share of this thread, yet is well within a viewer's patience.
  next_report_ = now + std::min<Duration>(1ms + (50us * report.world_size()), 2s);
  std::map<bool, Bytes> with_stacks;
  for (const auto& [viewer, query] : std::exchange(queries_, {})) {
    const bool has_stacks = survey_for(now, query);
    const auto [content, is_new] = with_stacks.try_emplace(has_stacks);
    if (is_new) {
      report.stacks.reset();
      if (has_stacks) report.stacks.emplace();
      if (Attempt* newest = newest_attempt(); has_stacks && newest != nullptr)
        report.stacks = newest->inquiry().stacks().answers(newest->roster());
      content->second = proto::encode_dict(report.to_dict());
    }
    context_.out.send(viewer, proto::Report{query.id, content->second});
  }
}

bool ChiefMachine::survey_for(Time now, const proto::StatusQuery& query) {
  using Stacks = proto::StatusQuery::Stacks;
  if (query.stacks == Stacks::leave_out) return false;
  Attempt* newest = newest_attempt();
  if (newest == nullptr) return true;
  Inquiry& inquiry = newest->inquiry();
  if (query.stacks == Stacks::ask_anew)
    inquiry.stacks().begin(now, newest->roster(), context_.out, inquiry.began().has_value());
  return inquiry.stacks().is_over(now, newest->roster());
}

}  // namespace gatherd::core
