#include "core/chief/diagnosis/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "core/chief/diagnosis/endings.h"
#include "core/chief/diagnosis/skipped_call.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using Kind = Finding::Kind;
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

class Verdict {
 public:
  explicit Verdict(const Evidence& evidence)
      : evidence_(evidence),
        roster_(evidence.roster),
        graph_(evidence),
        endings_(roster_, graph_) {}

  /// A hang outranks the failures that it leads to, which include the killing of the hung rank.
  [[nodiscard]] Findings evident() const {
    const auto own = endings_.own_failure();
    Findings findings = endings_.any() ? evidence_.earlier : Findings();
    if (!own) return findings;
    if (findings.empty()) return {*own};
    if (overlap(own->ranks, findings[0].ranks)) {
      if (own->kind == Kind::raised && findings[0].kind == Kind::stuck) return {*own};
    } else if (own->ranks.size() == 1 && roster_.size() > 2 &&
               !were_both_killed(*own, findings[0])) {
      findings.insert(findings.begin(), *own);
    }
    return findings;
  }

  [[nodiscard]] Findings whole() const {
    if (Findings findings = evident(); !findings.empty()) return findings;
    if (auto stop = endings_.stop_from_outside()) return {*stop};
    if (auto odd = mismatch()) return {*odd};
    const std::vector<Root> roots = graph_.roots();
    if (auto silent = frozen(roots)) return {*silent};
    Findings findings;
    for (const auto& finding :
         {first_to_fail(roots), closed_early(roots), stuck(roots), never_connected(roots)}) {
      if (finding) findings.push_back(*finding);
    }
    if (!findings.empty()) return findings;
    if (auto all = roots.empty() ? deadlock() : std::nullopt) return {*all};
    if (endings_.any() && evidence_.is_final) return {endings_.unexplained()};
    return {};
  }

 private:
  /// Whoever kills a hung job kills its ranks one after another.
  [[nodiscard]] bool were_both_killed(const Finding& one, const Finding& other) const {
    return std::ranges::all_of(Ranks{one.ranks[0], other.ranks[0]}, [&](Rank rank) {
      const auto& ending = roster_[rank].ending;
      return ending && ending->kind == Ending::Kind::vanished;
    });
  }

  [[nodiscard]] Finding finding(Kind kind, Ranks ranks, std::string text, bool is_certain) const {
    const auto step = roster_[ranks[0]].last_step();
    return {kind, std::move(ranks), step, std::move(text), is_certain};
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
    return finding(Kind::mismatch, named,
                   fmt::format("{}{} made another call than {} {}", is_certain ? "" : "one of ",
                               roster_.name(named), is_certain ? "the rest" : "the others", how),
                   is_certain);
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
    const auto& [ranks, wait] = chosen;
    if (ranks.empty()) return std::nullopt;
    const bool is_certain = is_proven || ranks.size() == 1;
    std::string text =
        fmt::format("{}{} {} not entered {}", is_certain ? "" : "one of ", roster_.name(ranks),
                    is_certain ? has_or_have(ranks) : "has", where_others_wait(*wait));
    if (const std::string place = evidence_.place_in_code(ranks[0]); !place.empty())
      text += (ranks.size() == 1 ? "; " : fmt::format("; as for rank {}, ", ranks[0])) + place;
    return finding(Kind::stuck, ranks, std::move(text), is_certain);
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
      const Ranks skippers = ranks_that_skipped(roster_, graph_);
      if (!skippers.empty()) return odd_ones(skippers, roster_.all().size(), how);
      return odd_ones(places.at_fault(), places.everyone().size(), how);
    }
    for (const Wait& wait : graph_.waits()) {
      if (!wait.is_long || !wait.awaited.empty() || wait.waiting.size() < 2) continue;
      return finding(Kind::stuck, wait.waiting,
                     fmt::format("one of {}, or what connects them, holds up {}, which all have "
                                 "entered; they have waited {}",
                                 ranks_text(wait.waiting), wait.call, duration_text(wait.age)),
                     false);
    }
    return std::nullopt;
  }

  const Evidence& evidence_;
  const Roster& roster_;
  WaitGraph graph_;
  Endings endings_;
};

}  // namespace

Findings find_causes(const Evidence& evidence) { return Verdict(evidence).whole(); }
Findings find_evident_causes(const Evidence& evidence) { return Verdict(evidence).evident(); }

}  // namespace gatherd::core
