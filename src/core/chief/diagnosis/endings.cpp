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

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

bool is_stop_request(const Ending& ending) {
  return mentions(ending.detail, {"SIGTERM", "SIGINT", "KeyboardInterrupt", "SignalException",
                                  "SystemExit: 143", "with status 143"});
}

/// What gatherd, Gloo and NCCL raise on a rank whose peer has failed.
bool is_about_a_peer(std::string_view error) {
  return mentions(error, {"RankLost", "Mismatch: ", "cannot finish without", "ranks arrived",
                          "gloo/transport", "Gloo", "NCCL", "DistBackendError", "DistNetworkError",
                          "DistStoreError", "reset by peer", "closed by peer"});
}

bool gives_no_reason(const Ending& ending) {
  const std::string& text = ending.detail;
  return text == "SIGABRT" || text.starts_with("its process exited") ||
         text.starts_with("a C++ exception") ||
         (text.starts_with("SystemExit") && !mentions(text, {", after "}));
}

/// Gloo may mark a call as finished only after its caller has gone on, and exited.
bool is_held_up(const Wait* wait) {
  return wait != nullptr && (wait->is_long || !wait->awaited.empty());
}

/// Ranks that hit the same bug give the same text, but for its numbers.
std::string_view gist_of(const Ending& ending) {
  return std::string_view(ending.detail).substr(0, ending.detail.find_first_of("0123456789"));
}

}  // namespace

Endings::Endings(const Roster& roster, const WaitGraph& graph) : roster_(roster) {
  for (const Rank rank : roster.all()) {
    const auto& ending = roster[rank].ending;
    if (ending && ending->kind != Way::closed) failed_.push_back({rank, &*ending, Manner::own});
  }
  // A death is noticed only after it has happened, and a report as it comes.
  std::ranges::stable_sort(failed_, {}, [](const Failed& failed) {
    return std::pair(failed.ending->when, failed.ending->kind != Way::vanished);
  });
  for (Failed& failed : failed_) {
    const Ending& ending = *failed.ending;
    const bool follows_a_stop = failed_[0].manner == Manner::told_to_stop;
    // A launcher kills those that are left.
    const bool is_late = follows_a_stop || ending.when > failed_[0].ending->when + 1s;
    if (is_stop_request(ending)) {
      failed.manner = Manner::told_to_stop;
    } else if (ending.kind == Way::vanished
                   ? is_late
                   : is_about_a_peer(ending.detail) ||
                         (gives_no_reason(ending) &&
                          (is_held_up(graph.wait_of(failed.rank)) || is_late))) {
      failed.manner = Manner::as_victim;
    }
  }
}

bool Endings::has_missed_a_peer(Rank rank) const {
  const auto& ending = roster_[rank].ending;
  return ending && ending->kind == Way::raised && is_about_a_peer(ending->detail);
}

std::optional<Finding> Endings::own_failure() const {
  const auto first = std::ranges::find(failed_, Manner::own, &Failed::manner);
  if (first == failed_.end()) return std::nullopt;
  const Ending& model = *first->ending;
  Ranks ranks;
  for (const auto& [rank, ending, manner] : failed_) {
    const bool is_alike = ending->kind == model.kind && gist_of(*ending) == gist_of(model);
    const bool is_apart = model.kind == Way::raised && !gives_no_reason(model);
    if (manner == Manner::own && is_alike && (is_apart || ending->when == model.when))
      ranks.push_back(rank);
  }
  Finding finding = finding_on(std::move(ranks));
  if (model.kind == Way::vanished && finding.ranks.size() > 1) {
    finding.is_certain = false;
    finding.text += "; which was first is not known";
  }
  return finding;
}

std::optional<Finding> Endings::stop_from_outside() const {
  if (!any() || failed_[0].manner != Manner::told_to_stop) return std::nullopt;
  // The first is held for longer than this, so a launcher cannot yet have answered its end.
  const Time together = failed_[0].ending->when + 200ms;
  Ranks ranks;
  for (const auto& [rank, ending, manner] : failed_) {
    if (manner == Manner::told_to_stop && ending->when <= together) ranks.push_back(rank);
  }
  return finding_on(std::move(ranks));
}

Finding Endings::unexplained() const {
  Finding first = finding_on({failed_[0].rank});
  if (roster_.size() == 1) return first;
  first.ranks = roster_.all();
  first.is_certain = false;
  first.text = fmt::format("the cause is one of {}, or what connects them; the first sign: {}",
                           ranks_text(first.ranks), first.text);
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
  finding.text = roster_.name(finding.ranks) + " " + printable(clip(seat.failure, longest_error));
  if (finding.ranks.size() > 1) return finding;
  if (finding.step) finding.text += fmt::format("; it had logged step {}", *finding.step);
  if (const std::string memory = memory_text(seat); !has_raised && !memory.empty())
    finding.text += "; " + memory;
  return finding;
}

}  // namespace gatherd::core
