#include "core/chief/diagnosis/endings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "core/chief/diagnosis/memory_findings.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using namespace std::chrono_literals;
using Way = Ending::Kind;
using Origin = proto::ErrorFacts::Origin;

/// Gloo may mark a call as finished only after its caller has gone on, and exited.
bool is_held_up(const Wait* wait) {
  return wait != nullptr && (wait->is_long || !wait->awaited.empty());
}

bool is_abort(const Ending& ending) {
  return ending.kind == Way::signalled && ending.detail == "SIGABRT";
}

/// A victim may exit or abort without a word, but no peer makes it touch memory that is not there.
bool gives_no_reason(const Ending& ending) {
  return ending.facts.origin == Origin::unsaid && (ending.kind == Way::raised || is_abort(ending));
}

/// Ranks that hit the same bug raise the same class on the same line.
bool are_alike(const Seat& one, const Seat& other) {
  if (!one.ending || !other.ending) return false;
  const Ending& a = *one.ending;
  const Ending& b = *other.ending;
  if (a.kind != b.kind || a.facts.cause != b.facts.cause) return false;
  if (a.facts.classes.empty()) return a.when == b.when && a.detail == b.detail;
  const auto line = [](const Seat& seat) {
    return seat.place ? std::pair(seat.place->file, seat.place->line)
                      : std::pair<std::string, std::int64_t>();
  };
  return a.facts.classes == b.facts.classes && line(one) == line(other) &&
         (a.facts.origin == Origin::own || a.when == b.when);
}

}  // namespace

Endings::Endings(const Roster& roster, const WaitGraph& graph) : roster_(roster), graph_(graph) {
  for (const Rank rank : roster.all()) {
    const auto& ending = roster[rank].ending;
    if (ending && ending->kind != Way::closed) failed_.push_back({rank, &*ending, Manner::own});
  }
  // A death is noticed only after it has happened, and a report as it comes.
  std::ranges::stable_sort(failed_, {}, [](const Failed& failed) {
    return std::pair(failed.ending->when, failed.ending->kind != Way::vanished);
  });
  if (any() && is_abort(*failed_[0].ending)) watchdog_ = watchdog_at(failed_[0].ending->when);
  for (Failed& failed : failed_) failed.manner = manner_of(failed);
}

Endings::Watchdog Endings::watchdog_at(Time when) const {
  Watchdog state = Watchdog::unknown;
  for (const Rank rank : roster_.all()) {
    const Seat& seat = roster_[rank];
    if (!seat.vitals.groups) continue;
    for (const proto::JobGroup& group : *seat.vitals.groups) {
      for (const proto::JobCall& call : group.calls) {
        if (call.is_finished || group.timeout == 0ms) continue;
        const Duration age = call.age - (seat.groups_at - when);
        // The recorder and the watchdog start their clocks a moment apart.
        if (age >= group.timeout * 9 / 10) return Watchdog::has_fired;
        // The recorder keeps a group's first timeout, which the job may have shortened since.
        if (age >= group.timeout / 4) {
          state = Watchdog::may_be_due;
        } else if (state == Watchdog::unknown) {
          state = Watchdog::is_not_due;
        }
      }
    }
  }
  return state;
}

Endings::Manner Endings::manner_of(const Failed& failed) const {
  const Ending& ending = *failed.ending;
  if (ending.facts.origin == Origin::stop) return Manner::told_to_stop;
  // A launcher kills those that are left.
  const Ending& first = *failed_[0].ending;
  const bool is_later = ending.when > first.when + 1s;
  // A launcher may see a death, and stop the others, before the chief has seen it.
  if (ending.kind == Way::vanished) return is_later ? Manner::as_victim : Manner::own;
  const bool is_late = is_later || first.facts.origin == Origin::stop;
  const bool is_victim =
      ending.facts.origin == Origin::peer || (is_abort(ending) && has_timed_out()) ||
      (gives_no_reason(ending) && (is_late || is_held_up(graph_.wait_of(failed.rank))));
  return is_victim ? Manner::as_victim : Manner::own;
}

bool Endings::has_missed_a_peer(Rank rank) const {
  const auto& ending = roster_[rank].ending;
  return ending && ending->facts.origin == Origin::peer;
}

bool Endings::gave_no_reason(Rank rank) const {
  const auto& ending = roster_[rank].ending;
  return ending && gives_no_reason(*ending);
}

std::optional<Finding> Endings::own_failure() const {
  const auto first = std::ranges::find(failed_, Manner::own, &Failed::manner);
  if (first == failed_.end()) return std::nullopt;
  Ranks ranks;
  for (const auto& [rank, ending, manner] : failed_) {
    if (manner == Manner::own && are_alike(roster_[rank], roster_[first->rank]))
      ranks.push_back(rank);
  }
  Finding finding = finding_on(std::move(ranks));
  if (first->ending->kind == Way::vanished && finding.ranks.size() > 1) {
    finding.is_certain = false;
    finding.text += "; which was first is not known";
  }
  return finding;
}

std::optional<Finding> Endings::early_abort() const {
  if (!any() || !is_abort(*failed_[0].ending) || has_timed_out()) return std::nullopt;
  const Wait* wait = graph_.wait_of(failed_[0].rank);
  if (wait == nullptr || !wait->mismatch.empty()) return std::nullopt;
  // Watchdogs look once a second, so one that ends a job ends its ranks within about that.
  Ranks aborted;
  for (const auto& [rank, ending, manner] : failed_) {
    if (is_abort(*ending) && ending->when <= failed_[0].ending->when + 2s) aborted.push_back(rank);
  }
  const bool is_early = watchdog_ == Watchdog::is_not_due;
  const bool stands_out = is_early ? 2 * aborted.size() <= roster_.all().size()
                                   : aborted.size() == 1 && wait->awaited.empty();
  if (!stands_out) return std::nullopt;
  Finding finding = finding_on(std::move(aborted));
  finding.text += fmt::format("; that was in {}, {}", wait->call,
                              is_early ? "long before its timeout" : "where no other rank aborted");
  return finding;
}

bool Endings::may_be_stopping() const {
  return any() && failed_[0].ending->kind == Way::raised &&
         std::ranges::all_of(failed_, [](const Failed& failed) {
           const bool was_killed =
               failed.manner == Manner::as_victim && failed.ending->kind == Way::vanished;
           return failed.manner == Manner::told_to_stop || was_killed;
         });
}

std::optional<Finding> Endings::stop_from_outside() const {
  if (!any() || failed_[0].manner != Manner::told_to_stop) return std::nullopt;
  // The first is held for longer than this, so a launcher cannot yet have answered its end.
  const Time together = failed_[0].ending->when + 200ms;
  const bool have_all_stopped = may_be_stopping() && !roster_.any(SeatState::connected);
  Ranks first;
  Ranks all;
  for (const auto& [rank, ending, manner] : failed_) {
    if (manner != Manner::told_to_stop && !have_all_stopped) continue;
    all.push_back(rank);
    if (ending->when <= together) first.push_back(rank);
  }
  const std::size_t closed = roster_.ranks_that_are(SeatState::closed).size();
  const std::size_t absent = roster_.ranks_that_are(SeatState::never_seen).size();
  const bool is_most = 2 * first.size() > roster_.all().size() - closed - absent;
  if (!have_all_stopped && !is_most)
    return may_be_stopping() ? std::nullopt : std::optional(finding_on(std::move(first)));
  std::ranges::sort(all);
  return stop_of(std::move(all));
}

Finding Endings::stop_of(Ranks ranks) const {
  const Rank model =
      std::ranges::binary_search(ranks, failed_[0].rank) ? failed_[0].rank : ranks[0];
  return Finding{.kind = Finding::Kind::stopped,
                 .ranks = std::move(ranks),
                 .step = roster_[model].last_step(),
                 .text = "the job was told to stop from outside: " + finding_on({model}).text,
                 .is_fault = false};
}

Finding Endings::unexplained() const {
  Finding first = finding_on({failed_[0].rank});
  if (roster_.size() == 1) return first;
  first.ranks = roster_.all();
  first.is_certain = false;
  first.text = fmt::format("the cause is one of {}, or what connects them; the first sign: {}",
                           ranks_text(first.ranks), first.text);
  first.cause = failed_[0].ending->facts.cause;
  return first;
}

Finding Endings::finding_on(Ranks ranks) const {
  constexpr std::size_t longest_error = 600;
  const Seat& seat = roster_[ranks[0]];
  std::ranges::sort(ranks);
  const bool has_raised = seat.ending && seat.ending->kind == Way::raised;
  Finding finding{.kind = has_raised ? Finding::Kind::raised : Finding::Kind::died,
                  .ranks = std::move(ranks),
                  .step = seat.last_step()};
  // A rank also sees a broken link when its peer has gone, so that does not make its host bad.
  if (seat.ending && seat.ending->facts.origin == Origin::own)
    finding.cause = seat.ending->facts.cause;
  const bool was_killed_for_memory =
      seat.ending && seat.ending->kind == Way::vanished && is_tight(seat.memory);
  if (was_killed_for_memory) finding.cause = Cause::host_memory;
  finding.text = roster_.name(finding.ranks) + " " + printable(clip(seat.failure, longest_error));
  if (finding.ranks.size() > 1 && !was_killed_for_memory) return finding;
  if (finding.step) finding.text += fmt::format("; it had logged step {}", *finding.step);
  if (const std::string memory = memory_text(seat); !has_raised && !memory.empty())
    finding.text += "; " + memory;
  return finding;
}

}  // namespace gatherd::core
