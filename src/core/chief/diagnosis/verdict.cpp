#include "core/chief/diagnosis/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "core/chief/diagnosis/endings.h"
#include "core/chief/diagnosis/finding_text.h"
#include "core/chief/diagnosis/skipped_call.h"
#include "core/chief/diagnosis/stall_watch.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using Kind = Finding::Kind;
using Activity = proto::Place::Activity;
using Root = WaitGraph::Root;

const char* has_or_have(const Ranks& ranks) { return ranks.size() == 1 ? "has" : "have"; }

bool overlap(const Ranks& some, const Ranks& others) {
  return std::ranges::any_of(some,
                             [&](Rank rank) { return std::ranges::binary_search(others, rank); });
}

std::string where_others_wait(const Wait& wait) {
  return fmt::format("{}, where {} {} waited {}", wait.call, ranks_text(wait.waiting, 30),
                     has_or_have(wait.waiting), duration_text(wait.age));
}

/// Making a group is a collective too, which only the ranks' places show.
Evidence with_wait_in_new_group(Evidence evidence) {
  Wait wait{.call = "new_group", .waiting = {}, .awaited = {}, .is_long = true};
  for (const Rank rank : evidence.roster.all()) {
    const Seat& seat = evidence.roster[rank];
    const bool waits = seat.place && seat.place->activity == Activity::new_group;
    (waits ? wait.waiting : wait.awaited).push_back(rank);
    if (!waits) continue;
    wait.age = std::max(wait.age, seat.place_at - std::max(seat.idle_since, seat.last_call_at));
  }
  // Those that are not to be members do not wait there.
  wait.unknown = wait.awaited;
  const auto has_timed_out = [&](Rank rank) {
    const auto& ending = evidence.roster[rank].ending;
    return ending && ending->facts.origin == proto::ErrorFacts::Origin::peer;
  };
  const bool has_lasted =
      evidence.standstill != Standstill::brief || std::ranges::any_of(wait.waiting, has_timed_out);
  if (has_lasted && !wait.waiting.empty() && !wait.awaited.empty())
    evidence.rounds.push_back(std::move(wait));
  return evidence;
}

class Verdict {
 public:
  explicit Verdict(const Evidence& evidence)
      : evidence_(with_wait_in_new_group(evidence)),
        roster_(evidence.roster),
        graph_(evidence_),
        endings_(roster_, graph_) {}

  [[nodiscard]] Findings evident() const { return finished(with_earlier(own_failure())); }
  [[nodiscard]] Findings whole() const { return finished(causes()); }

 private:
  [[nodiscard]] Findings finished(Findings findings) const {
    for (Finding& finding : findings) {
      // A rank whose `finally` block makes a collective seems to have made the wrong call.
      const bool may_hide_an_error =
          finding.kind == Kind::mismatch || (!finding.is_certain && finding.kind != Kind::died);
      if (auto error = may_hide_an_error ? error_handled_by(finding.ranks) : std::nullopt)
        finding = std::move(*error);
      add_error_of_gpu(finding);
      complete(finding, roster_);
    }
    return findings;
  }

  /// It explains a failure or a hang that nothing else does, and tells one candidate from the rest.
  void add_error_of_gpu(Finding& finding) const {
    const auto error_of = [&](Rank rank) {
      const auto& samples = roster_[rank].vitals.samples;
      return samples ? samples->gpu_error : "";
    };
    Ranks ranks = finding.ranks;
    std::erase_if(ranks, [&](Rank rank) { return error_of(rank).empty(); });
    if (ranks.empty() || !finding.is_fault || finding.cause != Cause::unknown) return;
    finding.text +=
        fmt::format("; the GPU of rank {} has had {}", ranks[0], printable(error_of(ranks[0])));
    finding.cause = Cause::gpu;
    finding.is_certain = true;
    finding.ranks = std::move(ranks);
    finding.advice.clear();
  }

  /// Only those of a hang's ranks that do not get on are `stuck`.
  [[nodiscard]] Finding unless_busy(Ranks ranks, const Wait& wait,
                                    const std::function<Finding(const Ranks&)>& hang_of) const {
    const auto is = [&](Exertion exertion) {
      return [&, exertion](Rank rank) {
        return exertion_of(roster_[rank], wait.age, evidence_.stall_after) == exertion;
      };
    };
    if (!std::ranges::all_of(ranks, is(Exertion::gets_on))) {
      std::erase_if(ranks, is(Exertion::gets_on));
      Finding hang = hang_of(ranks);
      if (std::ranges::all_of(ranks, is(Exertion::has_computed_too_long))) {
        hang.is_certain = false;
        hang.text += "; it computes all the time, as in an endless loop";
      }
      return hang;
    }
    if (endings_.any() || wait.has_timed_out) {
      Finding hang = hang_of(ranks);
      hang.text += "; it was still busy when the others gave up";
      hang.advice = "Give the job's collectives a longer timeout, or shorten this pause.";
      return hang;
    }
    Finding busy =
        finding(Kind::busy, ranks,
                with_place(fmt::format("{} {} busy, and {} not entered {}", roster_.name(ranks),
                                       ranks.size() == 1 ? "is" : "are", has_or_have(ranks),
                                       where_others_wait(wait)),
                           ranks),
                true);
    busy.is_fault = false;
    return busy;
  }

  /// In a job that hangs, a bare abort may be a watchdog's, unless `early_abort` rules that out.
  [[nodiscard]] std::optional<Finding> own_failure() const {
    auto own = endings_.own_failure();
    const bool is_abort = own && own->kind == Kind::died && endings_.gave_no_reason(own->ranks[0]);
    return is_abort && !evidence_.earlier.empty() ? std::nullopt : own;
  }

  /// A hang outranks the failures that it leads to, which include the killing of the hung rank.
  [[nodiscard]] Findings with_earlier(const std::optional<Finding>& own) const {
    Findings findings = endings_.any() ? evidence_.earlier : Findings();
    if (!own) return findings;
    if (findings.empty()) return {*own};
    const Finding& hang = findings[0];
    if (overlap(own->ranks, hang.ranks)) {
      const bool has_raised = own->kind == Kind::raised;
      const bool was_killed = have_vanished(own->ranks);
      if (hang.kind != Kind::stuck || (!has_raised && (hang.is_certain || was_killed)))
        return findings;
      Ranks others;
      std::ranges::set_difference(hang.ranks, own->ranks, std::back_inserter(others));
      if (!hang.is_certain || others.empty()) return {*own};
      return {*own, stuck_on(others, roster_.name(others) + " had hung before that", true)};
    }
    if (own->ranks.size() == 1 && roster_.size() > 2 && !endings_.gave_no_reason(own->ranks[0]) &&
        !have_vanished({own->ranks[0], hang.ranks[0]}))
      findings.insert(findings.begin(), *own);
    return findings;
  }

  [[nodiscard]] Findings causes() const {
    auto own = own_failure();
    if (!own && !mismatch()) own = endings_.early_abort();
    if (Findings findings = with_earlier(own); !findings.empty()) return findings;
    if (auto absent = absent_from_rendezvous()) return {*absent};
    const std::vector<Root> roots = graph_.roots();
    if (auto stop = endings_.stop_from_outside()) {
      // Its exit has made the launcher stop the others.
      if (auto error = error_of_closed_ranks()) return {*error};
      if (stop->kind != Kind::stopped || evidence_.standstill != Standstill::unusual)
        return {*stop};
      return {
          stuck(roots).value_or(were_slow_to_exit(stop->ranks) ? *stop : all_stuck(stop->ranks))};
    }
    if (endings_.may_be_stopping()) return {};
    if (auto odd = mismatch()) return {*odd};
    if (auto silent = frozen(roots)) return {*silent};
    Findings findings;
    const auto failed = first_to_fail(roots);
    const auto closed = closed_early(roots);
    // Beside a known cause, a rank that has not said where it is may well be a victim.
    std::vector<Root> others = roots;
    if (failed || closed)
      std::erase_if(others, [](const Root& root) { return !root.has_told_its_place; });
    for (const auto& finding : {failed, closed, stuck(others), never_connected(roots)}) {
      if (finding) findings.push_back(*finding);
    }
    if (!findings.empty()) return findings;
    if (auto all = roots.empty() ? deadlock() : std::nullopt) return {*all};
    if (auto all = stuck_in_one_place()) return {*all};
    if (endings_.any() && evidence_.is_final) return {endings_.unexplained()};
    return {};
  }

  [[nodiscard]] std::optional<Finding> error_handled_by(const Ranks& suspects) const {
    Ranks ranks;
    const proto::SideError* error = nullptr;
    for (const Rank rank : suspects) {
      const auto& place = roster_[rank].place;
      if (!place || !place->handled) continue;
      if (error == nullptr) error = &*place->handled;
      ranks.push_back(rank);
    }
    // What most ranks handle is a part of the program.
    if (error == nullptr || 2 * ranks.size() > roster_.all().size()) return std::nullopt;
    Finding raised =
        finding(Kind::raised, ranks,
                fmt::format("{} raised {}, and then {} while handling that", roster_.name(ranks),
                            printable(error->text),
                            roster_[ranks[0]].state == SeatState::closed ? "closed"
                                                                         : "waited for its peers"),
                true);
    raised.cause = error->cause;
    return raised;
  }

  [[nodiscard]] std::optional<Finding> error_of_closed_ranks() const {
    if (graph_.waits().empty()) return std::nullopt;
    return error_handled_by(roster_.ranks_that_are(SeatState::closed));
  }

  /// Adds where the first of `ranks` is.
  [[nodiscard]] std::string with_place(std::string text, const Ranks& ranks) const {
    if (const std::string place = place_text(roster_[ranks[0]]); !place.empty())
      text += (ranks.size() == 1 ? "; " : fmt::format("; as for rank {}, ", ranks[0])) + place;
    return text;
  }

  [[nodiscard]] Finding stuck_on(const Ranks& ranks, std::string text, bool is_certain) const {
    Finding hang = finding(Kind::stuck, ranks, with_place(std::move(text), ranks), is_certain);
    const Seat& seat = roster_[ranks[0]];
    if (seat.place && seat.place->activity == Activity::loader) {
      hang.cause = Cause::loader;
    } else if (const auto* error = recent_thread_error(seat)) {
      hang.cause = error->cause;
    }
    return hang;
  }

  [[nodiscard]] Finding all_stuck(const Ranks& ranks) const {
    return stuck_on(ranks,
                    fmt::format("{} {} stood still for long, waiting for no other rank "
                                "but perhaps for something outside the job",
                                roster_.name(ranks), has_or_have(ranks)),
                    false);
  }

  [[nodiscard]] std::optional<Finding> stuck_in_one_place() const {
    const Ranks ranks = roster_.ranks_that_are(SeatState::connected);
    if (evidence_.standstill != Standstill::unusual || endings_.any() || ranks.empty() ||
        !graph_.waits().empty() || roster_.any(SeatState::never_seen))
      return std::nullopt;
    const auto& model = roster_[ranks[0]].place;
    const bool are_together = std::ranges::all_of(ranks, [&](Rank rank) {
      const auto& place = roster_[rank].place;
      return model && place && place->file == model->file && place->line == model->line;
    });
    return are_together ? std::optional(all_stuck(ranks)) : std::nullopt;
  }

  /// No recorder knows of the wait in `init_process_group`, so the ranks' places must show it.
  [[nodiscard]] std::optional<Finding> absent_from_rendezvous() const {
    Ranks waiting;
    Ranks absent;
    bool has_lasted = evidence_.standstill != Standstill::brief;
    for (const Rank rank : roster_.all()) {
      const auto& place = roster_[rank].place;
      if (!place || place->has_process_group || roster_[rank].state == SeatState::closed) continue;
      const bool waits = place->activity == Activity::rendezvous;
      (waits ? waiting : absent).push_back(rank);
      has_lasted = has_lasted || (waits && endings_.has_missed_a_peer(rank));
    }
    if (!has_lasted || waiting.empty()) return std::nullopt;
    if (absent.empty()) return unseen_at_rendezvous(waiting);
    const Wait wait{"init_process_group", waiting, absent, evidence_.stall_after};
    return unless_busy(absent, wait, [&](const Ranks& ranks) {
      return stuck_on(ranks,
                      fmt::format("{} {} not entered init_process_group, where {} {} waited",
                                  roster_.name(ranks), has_or_have(ranks), ranks_text(waiting, 30),
                                  has_or_have(waiting)),
                      true);
    });
  }

  /// Whether the standstill was only that of interpreters which had begun to shut down.
  [[nodiscard]] bool were_slow_to_exit(const Ranks& ranks) const {
    return std::ranges::all_of(ranks, [&](Rank rank) {
      const Seat& seat = roster_[rank];
      return seat.vitals.is_exiting && !seat.place && !seat.has_died;
    });
  }

  /// Under `gatherd exec` a rank connects only as it enters `init_process_group`. Several may also
  /// be missing because their host cannot reach the chief.
  [[nodiscard]] std::optional<Finding> unseen_at_rendezvous(const Ranks& waiting) const {
    const Ranks unseen = roster_.ranks_that_are(SeatState::never_seen);
    if (unseen.empty()) return std::nullopt;
    return finding(
        Kind::frozen, unseen,
        fmt::format("{} never connected, and {} {} waited in init_process_group",
                    ranks_text(unseen, 30), ranks_text(waiting, 30), has_or_have(waiting)),
        unseen.size() == 1);
  }

  /// Whoever kills a hung job kills its ranks one after another. One that never connected goes
  /// unnoticed.
  [[nodiscard]] bool have_vanished(const Ranks& ranks) const {
    return std::ranges::all_of(ranks, [&](Rank rank) {
      const auto& ending = roster_[rank].ending;
      return roster_[rank].state == SeatState::never_seen ||
             (ending && ending->kind == Ending::Kind::vanished);
    });
  }

  [[nodiscard]] Finding finding(Kind kind, Ranks ranks, std::string text, bool is_certain) const {
    const auto step = roster_[ranks[0]].last_step();
    Finding made{kind, std::move(ranks), step, std::move(text), is_certain};
    if (kind == Kind::mismatch) made.cause = Cause::code;
    return made;
  }

  template <class Condition>
  [[nodiscard]] std::pair<Ranks, const Wait*> select(const std::vector<Root>& roots,
                                                     Condition condition) const {
    std::pair<Ranks, const Wait*> chosen;
    for (const Root& root : roots) {
      if (!condition(root, roster_[root.rank])) continue;
      chosen.first.push_back(root.rank);
      if (chosen.second == nullptr) chosen.second = root.wait;
    }
    return chosen;
  }

  /// `named` has every rank of `involved` if no majority tells the odd ones from the rest.
  [[nodiscard]] Finding odd_ones(const Ranks& named, std::size_t involved,
                                 const std::string& how) const {
    const bool is_certain = named.size() < involved;
    std::string text =
        fmt::format("{}{} made another call than {} {}", is_certain ? "" : "one of ",
                    roster_.name(named), is_certain ? "the rest" : "the others", how);
    return finding(Kind::mismatch, named, with_place(std::move(text), named), is_certain);
  }

  [[nodiscard]] std::optional<Finding> mismatch() const {
    for (const Wait& wait : graph_.waits()) {
      if (wait.mismatch.empty() || wait.awaited.empty()) continue;
      Ranks involved;
      std::ranges::set_union(wait.waiting, wait.awaited, std::back_inserter(involved));
      return odd_ones(wait.awaited, involved.size(), "in " + wait.call + ": " + wait.mismatch);
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Finding> frozen(const std::vector<Root>& roots) const {
    Ranks ranks;
    for (const Rank rank : roster_.all()) {
      const Seat& seat = roster_[rank];
      const bool does_not_answer = seat.state == SeatState::connected &&
                                   seat.last_heard <= evidence_.asked &&
                                   evidence_.now - seat.last_heard > std::chrono::seconds(2);
      if (!seat.ending && (does_not_answer || !seat.failure.empty())) ranks.push_back(rank);
    }
    if (ranks.empty()) return std::nullopt;
    std::string text = fmt::format("{} stopped sending heartbeats: {} froze, died or got cut off",
                                   roster_.name(ranks), ranks.size() == 1 ? "it" : "they");
    if (const auto root = std::ranges::find(roots, ranks[0], &Root::rank); root != roots.end())
      text += ", and did not finish " + where_others_wait(*root->wait);
    return finding(Kind::frozen, std::move(ranks), std::move(text), true);
  }

  /// Its error reads like a victim's, but it waited for nobody.
  [[nodiscard]] std::optional<Finding> first_to_fail(const std::vector<Root>& roots) const {
    for (const Root& root : roots) {
      if (endings_.was_first(root.rank) && root.has_told_its_place)
        return endings_.finding_on({root.rank});
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Finding> closed_early(const std::vector<Root>& roots) const {
    const auto [ranks, wait] = select(
        roots, [](const Root&, const Seat& seat) { return seat.state == SeatState::closed; });
    if (ranks.empty()) return std::nullopt;
    return finding(Kind::mismatch, ranks,
                   fmt::format("{} made fewer collectives than the rest, and closed without "
                               "entering {}",
                               roster_.name(ranks), where_others_wait(*wait)),
                   true);
  }

  /// For a call that all have entered. It may take a while, however long the first have waited.
  [[nodiscard]] bool is_under_way(const Wait& wait) const {
    return !endings_.any() && wait.since_last_entry < evidence_.stall_after;
  }

  /// It does no work of its own, but comes from other collectives, where it may have been a victim.
  [[nodiscard]] bool is_on_its_way(Rank rank, const Wait& wait) const {
    const Seat& seat = roster_[rank];
    const Duration stall_after = evidence_.stall_after;
    if (endings_.any() || wait.has_timed_out || wait.age >= stalls_of_computing * stall_after ||
        exertion_of(seat, wait.age, stall_after) == Exertion::gets_on)
      return false;
    const Wait* own = graph_.wait_of(rank);
    return (own != nullptr && is_under_way(*own)) ||
           (seat.moved_at && evidence_.now - *seat.moved_at < stall_after);
  }

  [[nodiscard]] std::optional<Finding> stuck(const std::vector<Root>& roots) const {
    const auto holds_up = [&](const Root& root, const Seat& seat) {
      return root.wait->is_long && !endings_.was_first(root.rank) &&
             seat.state != SeatState::closed && seat.state != SeatState::never_seen;
    };
    auto chosen = select(roots, [&](const Root& root, const Seat& seat) {
      return root.has_told_its_place && holds_up(root, seat);
    });
    const bool is_proven = !chosen.first.empty();
    // One that has raised a victim's error was in some collective, though it has not told which.
    const auto may_hold_up = [&](const Root& root, const Seat& seat) {
      return holds_up(root, seat) && !endings_.has_missed_a_peer(root.rank);
    };
    if (!is_proven) chosen = select(roots, may_hold_up);
    const bool is_certain = is_proven || chosen.first.size() == 1;
    std::erase_if(chosen.first, [&](Rank rank) { return is_on_its_way(rank, *chosen.second); });
    if (chosen.first.empty()) return std::nullopt;
    return unless_busy(chosen.first, *chosen.second, [&](const Ranks& ranks) {
      const std::string name = roster_.name(ranks);
      std::string text = fmt::format("{} {} not", name, has_or_have(ranks));
      if (!is_certain)
        text = ranks.size() == 1 ? name + " may not have" : "one of " + name + " has not";
      return stuck_on(ranks, text + " entered " + where_others_wait(*chosen.second), is_certain);
    });
  }

  [[nodiscard]] std::optional<Finding> never_connected(const std::vector<Root>& roots) const {
    const auto [ranks, wait] = select(roots, [](const Root& root, const Seat& seat) {
      return root.wait->is_long && seat.state == SeatState::never_seen;
    });
    if (ranks.empty()) return std::nullopt;
    // A rank with no worker may well take part in the job's own collectives.
    const bool is_needed = !std::ranges::binary_search(wait->unknown, ranks[0]);
    if (!is_needed && stuck(roots)) return std::nullopt;
    return finding(
        Kind::frozen, ranks,
        ranks_text(ranks) + " never connected, and may hold up " + where_others_wait(*wait),
        is_needed || ranks.size() == 1);
  }

  [[nodiscard]] std::optional<Finding> deadlock() const {
    Factions places;
    const auto ring = graph_.ring();
    for (const auto& [rank, wait] : ring) {
      if (!wait->is_long) return std::nullopt;
      if (places.all().size() < 64) places.add(rank, wait->call);
    }
    if (!places.agree()) {
      const std::string how = "and they wait for each other, in " + places.text();
      const auto makes_a_group = [&](const auto& held) {
        const auto& place = roster_[held.first].place;
        return place && place->activity == Activity::new_group;
      };
      if (std::ranges::any_of(ring, makes_a_group))
        return odd_ones(places.everyone(), places.everyone().size(), how);
      const Ranks skippers = ranks_that_skipped(roster_, graph_);
      if (!skippers.empty()) return odd_ones(skippers, roster_.all().size(), how);
      return odd_ones(places.at_fault(), places.everyone().size(), how);
    }
    for (const Wait& wait : graph_.waits()) {
      if (!wait.is_long || !wait.awaited.empty() || wait.waiting.size() < 2) continue;
      // A rank that is exiting does not notice that its last calls have finished.
      const auto is_exiting = [&](Rank rank) { return roster_[rank].vitals.is_exiting; };
      if (is_under_way(wait) || (!endings_.any() && std::ranges::all_of(wait.waiting, is_exiting)))
        continue;
      return finding(Kind::stuck, wait.waiting,
                     fmt::format("one of {}, or what connects them, holds up {}, which all have "
                                 "entered; they have waited {}",
                                 ranks_text(wait.waiting), wait.call, duration_text(wait.age)),
                     false);
    }
    return std::nullopt;
  }

  const Evidence evidence_;
  const Roster& roster_;
  WaitGraph graph_;
  Endings endings_;
};

}  // namespace

Findings find_causes(const Evidence& evidence) { return Verdict(evidence).whole(); }
Findings find_evident_causes(const Evidence& evidence) { return Verdict(evidence).evident(); }

}  // namespace gatherd::core
