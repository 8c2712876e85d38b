#include "core/chief/diagnosis/late_verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "core/chief/diagnosis/endings.h"
#include "core/chief/diagnosis/finding_text.h"

namespace gatherd::core {
namespace {

class Amendment {
 public:
  explicit Amendment(AttemptHistory& attempt)
      : attempt_(attempt), header_(attempt.header), roster_(attempt.header.world_size) {
    roster_.restore(attempt.seats, Time(), 0);
  }

  void take(const LateEnding& late, Time when) {
    Seat& seat = roster_[late.rank];
    const bool is_from_launcher = late.incarnation.empty();
    if (seat.ending || (!is_from_launcher && late.incarnation != seat.incarnation)) return;
    if (is_from_launcher && seat.state == SeatState::lost) return add_exit_code(late);
    seat.losses.dropped_calls = std::max(seat.losses.dropped_calls, late.dropped_calls);
    if (late.goodbye.error.empty()) {
      take_clean_close(late);
    } else {
      const bool has_connected = !seat.incarnation.empty();
      came_first_ = came_first_ || !has_connected;
      seat.ending = Ending::of(late.goodbye, when);
      seat.place = late.goodbye.place;
      seat.failure = (has_connected ? "had closed, and then " : "never connected, and ") +
                     ending_text(late.goodbye);
      roster_.set_state(late.rank, SeatState::failed);
      failed_.push_back(late.rank);
    }
    attempt_.seats[late.rank] = static_cast<const SeatRecord&>(seat);
  }

  void conclude() {
    if (!failed_.empty()) revise_findings();
    const auto cause = std::ranges::find_if(header_.findings, &Finding::stops_the_job);
    if (cause != header_.findings.end() && !failed_.empty()) {
      header_.failed_rank = cause->ranks[0];
      header_.failure = cause->text;
    }
    if (roster_.any(SeatState::connected)) return;
    if (!failed_.empty()) {
      header_.outcome =
          header_.was_stopped() ? AttemptOutcome::interrupted : AttemptOutcome::failed;
    } else if (cause == header_.findings.end() && header_.outcome != AttemptOutcome::interrupted &&
               roster_.ranks_that_are(SeatState::closed) == roster_.all()) {
      header_.outcome = AttemptOutcome::completed;
      header_.failed_rank.reset();
      header_.failure.clear();
    }
  }

 private:
  void add_exit_code(const LateEnding& late) {
    const std::string addition = "; " + printable(late.goodbye.error);
    for (Finding& finding : header_.findings) {
      if (finding.kind != Finding::Kind::died || finding.ranks != Ranks{late.rank} ||
          finding.text.ends_with(addition))
        continue;
      finding.text += addition;
      if (header_.failed_rank == late.rank) header_.failure = finding.text;
    }
  }

  /// A later chief finds the process gone, and takes it for dead.
  void take_clean_close(const LateEnding& late) {
    Seat& seat = roster_[late.rank];
    if (seat.state != SeatState::connected && !seat.has_died) return;
    roster_.set_state(late.rank, SeatState::closed);
    seat.failure.clear();
    seat.has_died = false;
    seat.may_lack_last_calls = late.may_lack_last_calls;
    for (Finding& finding : header_.findings) {
      if (finding.kind == Finding::Kind::died) std::erase(finding.ranks, late.rank);
    }
    std::erase_if(header_.findings, [](const Finding& finding) { return finding.ranks.empty(); });
  }

  /// Whether the chief has named a cause that these endings leave as it is.
  [[nodiscard]] bool stands(const Finding& finding) const {
    const auto says_more = [&](Rank rank) {
      const auto& ending = roster_[rank].ending;
      return ending && (finding.kind != Finding::Kind::raised ||
                        ending->facts.origin == proto::ErrorFacts::Origin::own);
    };
    return finding.stops_the_job() && finding.is_fault && finding.is_certain && !came_first_ &&
           std::ranges::none_of(finding.ranks, says_more);
  }

  [[nodiscard]] std::optional<Finding> without_own_failure(const Endings& endings) const {
    const auto was_stopped = [&](Rank rank) {
      const auto& ending = roster_[rank].ending;
      return ending && ending->facts.origin == proto::ErrorFacts::Origin::stop;
    };
    Ranks stopped;
    std::ranges::copy_if(roster_.all(), std::back_inserter(stopped), was_stopped);
    if (stopped.empty()) {
      const bool has_cause = std::ranges::any_of(header_.findings, &Finding::stops_the_job);
      return has_cause ? std::nullopt : std::optional(endings.unexplained());
    }
    if (header_.was_stopped() && failed_.size() == stopped.size() &&
        2 * stopped.size() <= roster_.all().size())
      return std::nullopt;
    if (was_stopped(failed_[0]) && 2 * stopped.size() > roster_.all().size())
      return endings.stop_of(std::move(stopped));
    const std::string place = place_text(roster_[stopped[0]]);
    return Finding{.kind = Finding::Kind::stuck,
                   .ranks = stopped,
                   .step = roster_[stopped[0]].last_step(),
                   .text = fmt::format("{} had closed, and did not end until told to stop{}{}",
                                       roster_.name(stopped), place.empty() ? "" : "; ", place),
                   .is_certain = stopped.size() == 1 && failed_.size() > 1};
  }

  void revise_findings() {
    const WaitGraph graph({.now = Time(), .roster = roster_});
    const Endings endings(roster_, graph);
    Findings causes;
    std::ranges::copy_if(header_.findings, std::back_inserter(causes),
                         [&](const Finding& finding) { return stands(finding); });
    std::optional<Finding> late = endings.own_failure();
    if (late && !causes.empty()) {
      // A bare exit status may be the program's answer to the failure that is known.
      const auto& ending = roster_[late->ranks[0]].ending;
      if (ending && ending->facts.origin != proto::ErrorFacts::Origin::own) late.reset();
    } else if (!late && causes.empty()) {
      late = without_own_failure(endings);
    }
    if (!late) return;
    complete(*late, roster_);
    causes.push_back(std::move(*late));
    std::erase_if(header_.findings, std::mem_fn(&Finding::stops_the_job));
    header_.findings.insert(header_.findings.begin(), causes.begin(), causes.end());
  }

  AttemptHistory& attempt_;
  AttemptHeader& header_;
  /// Only the late endings are in it.
  Roster roster_;
  /// In the order of their endings.
  Ranks failed_;
  /// A rank failed before it connected, and the launcher then stopped those that the chief knows.
  bool came_first_ = false;
};

}  // namespace

void amend(AttemptHistory& attempt, std::vector<LateEnding> endings) {
  std::erase_if(endings, [&](const LateEnding& late) {
    return late.world_size != attempt.header.world_size ||
           (late.incarnation.empty() && late.job != attempt.header.job);
  });
  if (endings.empty()) return;
  // A rank knows more of its own end than its launcher, which also comes later.
  std::ranges::sort(endings, {}, [](const LateEnding& late) {
    return std::tuple(late.incarnation.empty(), late.time, late.rank);
  });
  const double first = std::ranges::min(endings, {}, &LateEnding::time).time;
  Amendment amendment(attempt);
  for (const LateEnding& late : endings)
    amendment.take(late, Time() + to_duration(Seconds(late.time - first)));
  amendment.conclude();
}

}  // namespace gatherd::core
