#include "core/chief/diagnosis/status.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/text.h"
#include "core/chief/diagnosis/recorder_trouble.h"
#include "core/rarest_first.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

RankState state_of(const Seat& seat, Time now) {
  switch (seat.state) {
    case SeatState::never_seen:
      return RankState::never_seen;
    case SeatState::lost:
      return RankState::lost;
    case SeatState::connected:
      return seat.is_silent(now) ? RankState::silent : RankState::running;
    default:
      return RankState::left;
  }
}

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

Value unless_empty(const std::string& text) {
  constexpr std::size_t longest = 200;
  return text.empty() ? Value() : clip(text, longest);
}

constexpr std::size_t longest_list = 4096;

/// The first few ranks of each kind, and the rarest kinds first if there are too many.
Ranks examples_in(const Roster& roster, const std::vector<RankState>& states, Time now) {
  constexpr std::size_t most_of_a_kind = 64;
  using Likeness = std::tuple<RankState, bool, bool, std::int64_t, std::string_view>;
  std::map<Likeness, Ranks> by_kind;
  for (const Rank rank : roster.all()) {
    const Seat& seat = roster[rank];
    // Where a rank is means something only once it stands still.
    const bool stands = now - seat.last_call_at >= std::chrono::seconds(3);
    by_kind[{states[rank], seat.failure.empty(), seat.losses == proto::Losses{},
             stands ? seat.last_step().value_or(-1) : -1,
             stands ? std::string_view(seat.last_call) : ""}]
        .push_back(rank);
  }
  Ranks examples;
  for (const Ranks& alike : rarest_first(std::move(by_kind))) {
    const std::size_t room = std::min(most_of_a_kind, longest_list - examples.size());
    std::copy_n(alike.begin(), std::min(alike.size(), room), std::back_inserter(examples));
  }
  std::ranges::sort(examples);
  return examples;
}

Dict rank_to_dict(const JobStatus::Listed& listed, double time) {
  const auto& [rank, state, seat] = listed;
  Dict object{{"rank", rank}, {"state", rank_state_names[static_cast<std::size_t>(state)]}};
  const bool has_age = !seat.last_call.empty() && seat.last_call_time > 0;
  object.append("host", unless_empty(seat.process.host));
  object.append("pid", seat.process.pid > 0 ? Value(seat.process.pid) : Value());
  object.append("last_call", unless_empty(seat.last_call));
  object.append(
      "last_call_age",
      has_age ? Value(to_milliseconds(std::max(time - seat.last_call_time, 0.0))) : Value());
  object.append("failure", unless_empty(seat.failure));
  for (const auto& [key, value] : seat.progress()) object.append(key, value);
  return object;
}

template <class Condition>
Ranks ranks_whose_seat(const Roster& roster, Condition holds) {
  Ranks ranks;
  std::ranges::copy_if(roster.all(), std::back_inserter(ranks),
                       [&](Rank rank) { return holds(roster[rank]); });
  return ranks;
}

/// `losses` are those of all ranks.
std::vector<JobStatus::Remark> remarks_on_losses(const AttemptHeader& header, const Roster& roster,
                                                 const proto::Losses& losses) {
  std::vector<JobStatus::Remark> remarks;
  if (header.lost_rows > 0) {
    remarks.push_back({true, fmt::format("the record lacks {} that the disk did not take",
                                         counted(header.lost_rows, "row"))});
  }
  if (losses.dropped_calls > 0) {
    const Ranks ranks =
        ranks_whose_seat(roster, [](const Seat& seat) { return seat.losses.dropped_calls > 0; });
    remarks.push_back(
        {true, fmt::format("{} dropped {} of log; chief.log says why", ranks_text(ranks),
                           counted(losses.dropped_calls, "call"))});
  }
  if (header.guests_dropped_calls)
    remarks.push_back({true, "guests dropped calls of log; chief.log says which, and why"});
  if (losses.skipped_values > 0) {
    const Ranks ranks =
        ranks_whose_seat(roster, [](const Seat& seat) { return seat.losses.skipped_values > 0; });
    remarks.push_back({false, fmt::format("{} skipped {}; chief.log says why", ranks_text(ranks),
                                          counted(losses.skipped_values, "value"))});
  }
  if (std::string text = recorder_trouble_text(roster); !text.empty())
    remarks.push_back({false, std::move(text)});
  if (!roster.any(SeatState::lost) && header.outcome == AttemptOutcome::running) return remarks;
  if (const Ranks ranks = ranks_whose_seat(roster, std::mem_fn(&Seat::may_lack_last_calls));
      !ranks.empty())
    remarks.push_back({false, "the record may lack the last calls of log of " + ranks_text(ranks)});
  return remarks;
}

}  // namespace

void JobStatus::describe(const AttemptHeader& header, const Roster& roster, Time now) {
  attempt = header;
  Ranks silent;
  std::vector<RankState> states;
  states.reserve(roster.all().size());
  for (const Rank rank : roster.all()) {
    const Seat& seat = roster[rank];
    if (states.emplace_back(state_of(seat, now)) == RankState::silent && chief)
      silent.push_back(rank);
    losses.dropped_calls += seat.losses.dropped_calls;
    losses.skipped_values += seat.losses.skipped_values;
  }
  for (const Wait& wait : waits) {
    for (const Rank rank : wait.waiting) {
      if (states[rank] == RankState::running) states[rank] = RankState::waiting;
    }
  }
  for (const RankState state : states) ++ranks_in_state[static_cast<std::size_t>(state)];
  for (const Rank rank :
       roster.size() > largest_listed_whole ? examples_in(roster, states, now) : roster.all())
    ranks.push_back({rank, states[rank], roster[rank]});
  std::vector<Remark> found;
  for (const Finding& finding : header.findings) found.push_back({finding.is_fault, finding.text});
  const bool is_explained = std::ranges::any_of(header.findings, &Finding::stops_the_job);
  if (header.failed_rank && !is_explained)
    found.insert(found.begin(), {true, "the first failure: " + printable(header.failure)});
  remarks.insert(remarks.begin(), found.begin(), found.end());
  if (!silent.empty())
    remarks.push_back({true, "no heartbeat comes from " + ranks_text(silent) + ":" +
                                 roster.whereabouts(silent, now)});
  if (header.outcome == AttemptOutcome::interrupted && !header.was_stopped())
    remarks.push_back({true, "the chief was stopped while ranks were connected"});
  if (const Ranks absent = roster.ranks_that_are(SeatState::never_seen);
      !absent.empty() && waits.empty() && !is_explained) {
    remarks.push_back(
        {header.outcome != AttemptOutcome::running, ranks_text(absent) + " never connected"});
  }
  const std::vector<Remark> lost = remarks_on_losses(header, roster, losses);
  if (remarks.empty() && std::ranges::none_of(lost, &Remark::is_fault)) {
    remarks.push_back({false, header.outcome == AttemptOutcome::running
                                  ? "no rank waits for another"
                                  : "every rank has finished and closed"});
  }
  remarks.insert(remarks.end(), lost.begin(), lost.end());
  std::ranges::stable_partition(remarks, &Remark::is_fault);
}

void JobStatus::mention_earlier_losses(const std::set<AttemptNumber>& attempts) {
  const auto end = attempts.lower_bound(attempt ? attempt->number : 0);
  if (end == attempts.begin()) return;
  const auto others = static_cast<std::uint64_t>(std::distance(attempts.begin(), end) - 1);
  remarks.push_back(
      {false,
       fmt::format("attempt {}{} lost rows or calls of log; run.json has the counts",
                   *std::prev(end), others > 0 ? " and " + counted(others, "earlier one") : "")});
}

bool JobStatus::is_healthy() const { return std::ranges::none_of(remarks, &Remark::is_fault); }

Dict JobStatus::to_dict() const {
  const auto each = [](const auto& items, auto convert) {
    List list;
    for (const auto& item : items) list.emplace_back(convert(item));
    return list;
  };
  const auto shortened = [&](Ranks some) {
    if (world_size() > largest_listed_whole) some.resize(std::min(some.size(), longest_list));
    return some;
  };
  const auto list_of = [&](const Ranks& all) {
    const Ranks some = shortened(all);
    return List(some.begin(), some.end());
  };
  Findings findings = attempt ? attempt->findings : Findings();
  for (Finding& finding : findings) finding.ranks = shortened(std::move(finding.ranks));
  Dict states;
  for (std::size_t state = 0; state < rank_state_names.size(); ++state)
    states.append(std::string(rank_state_names[state]), ranks_in_state[state]);
  Dict object{
      {"healthy", is_healthy()},
      {"diagnosis", each(remarks, [](const Remark& remark) { return remark.text; })},
      {"findings", to_list(findings)},
      {"time", to_milliseconds(time)},
      {"dir", clip(dir, SIZE_MAX)},
      {"chief",
       chief ? Value(Dict{{"host", clip(chief->host, SIZE_MAX)}, {"pid", chief->pid}}) : Value()},
      {"attempt", attempt ? Value(attempt->number) : Value()},
      {"outcome",
       attempt ? Value(outcome_names[static_cast<std::size_t>(attempt->outcome)]) : Value()},
      {"world_size", world_size()},
      {"states", std::move(states)},
      {"guests", guests},
      {"lost_rows", attempt ? attempt->lost_rows : 0},
      {"refusals", counters.refusals}};
  object.append("waits", each(waits, [&](const Wait& wait) {
                  return Dict{{"call", wait.call},
                              {"waiting", list_of(wait.waiting)},
                              {"awaited", list_of(wait.awaited)},
                              {"seconds", to_milliseconds(wait.seconds)}};
                }));
  object.append("stragglers", each(stragglers, [](const Stragglers::Straggler& slow) {
                  return Dict{{"rank", slow.rank},
                              {"section", slow.section},
                              {"seconds", slow.own},
                              {"peers_seconds", slow.peers}};
                }));
  object.append("machines", machines);
  object.append("ranks",
                each(ranks, [&](const Listed& listed) { return rank_to_dict(listed, time); }));
  if (stacks) {
    object.append("stacks", each(*stacks, [](const StackSurvey::Answer& answer) {
                    return answer.to_dict();
                  }));
  }
  return object;
}

}  // namespace gatherd::core
