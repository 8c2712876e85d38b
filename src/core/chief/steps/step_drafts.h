#pragma once

#include <list>

#include "core/chief/steps/job_passes.h"
#include "core/chief/steps/pass_calls.h"

namespace gatherd::core {

/// The calls that make one row. More of them may come, and then a later row amends it.
struct Draft {
  /// The calls of the ranks that have told the same pass.
  struct Part {
    SharedPass pass;
    std::uint32_t first_step_try = 0;
    /// Whether a sender had logged one of its keys at this step before.
    bool repeats = false;
    Draft* draft = nullptr;
    RankSet senders{};
    PassCalls calls{};
  };

  [[nodiscard]] bool has(Rank rank) const;
  [[nodiscard]] std::int64_t sender_count() const;

  std::uint64_t id = 0;
  /// What its rows have as their `visit`, if they are at the first step of a pass.
  std::uint64_t visit = id;
  /// The oldest pass first.
  std::list<Part> parts{};
  /// The pass that its last row was filed under.
  const JobPass* filed_under = nullptr;
  /// An earlier row of this pass was written from calls that are forgotten.
  bool is_late = false;
  bool was_written = false;
  /// The journal has a copy, for the next chief.
  bool is_saved = false;
  /// Which of the phase's waits ends with its next row, or 0.
  std::uint64_t wait = 0;
  /// As its last row had them. Empty if no row had its ranks.
  std::optional<Ranks> missing{};
  Budget::Lease lease{};
};

/// Sorts the calls of one step into rows. Calls of the same pass share a row. So do calls of
/// different passes, as long as no rank has gone over the step again between the two: a rank that
/// has stepped back by itself adds to the others' rows as soon as it is past its old steps.
class StepDrafts {
 public:
  /// Guests have no passes. Their values add up until the job goes over the step again.
  struct Guests {
    SharedPass pass;
    /// They do not belong in the rows of passes before this order.
    std::uint64_t not_before = 0;
    bool is_late = false;
    bool was_written = false;
    bool has_news = false;
    PassCalls calls{};
  };

  /// The part for a rank's call. `next_id` is used up if it needs a new draft.
  Draft::Part& part_for(Rank rank, const proto::Pass& told, const SharedPass& pass,
                        std::int64_t step, const JobPasses& passes, std::uint64_t& next_id);
  Guests& guests_now(std::int64_t step, const JobPasses& passes);
  /// Moves the parts that turn out to repeat others of `draft` to a later draft, which it returns.
  Draft* split(Draft& draft, std::int64_t step, const JobPasses& passes, std::uint64_t& next_id);
  /// For a draft of an earlier chief.
  Draft& adopt(Draft draft);

  /// The part whose pass the row is filed under.
  [[nodiscard]] static const Draft::Part& main_part(const Draft& draft, std::int64_t step,
                                                    const JobPasses& passes);
  /// The guests' values that go into the draft's row, or null. `first_step` is the phase's lowest.
  Guests* guests_of(const Draft& draft, std::int64_t step, const JobPasses& passes,
                    std::int64_t first_step);

  std::list<Draft>& drafts() { return drafts_; }
  std::list<Guests>& guests() { return guests_; }
  /// Keeps a step that is logged over and over from growing.
  void forget_old_drafts();
  [[nodiscard]] std::size_t bytes() const;

 private:
  using PartName = std::tuple<std::int64_t, std::uint32_t, std::uint32_t>;

  static PartName name_of(const Draft::Part& part) {
    return {part.pass->since, part.pass->number, part.first_step_try};
  }
  /// `part` has just joined `draft`.
  void attach(Draft::Part& part, Draft& draft);
  Draft::Part* find(const PartName& name);
  [[nodiscard]] bool is_forgotten(const JobPass& pass, std::int64_t step) const;

  /// In the order of their passes.
  std::list<Draft> drafts_;
  /// Empty while there is only one part.
  std::map<PartName, Draft::Part*> parts_;
  std::list<Guests> guests_;
};

}  // namespace gatherd::core
