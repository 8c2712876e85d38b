#pragma once

#include <list>

#include "core/chief/steps/job_passes.h"
#include "core/chief/steps/pass_calls.h"

namespace gatherd::core {

/// The calls that make one row. More of them may come, and then a later row amends it.
struct Draft {
  /// The calls of one pass.
  struct Part {
    SharedPass pass;
    RankSet senders{};
    PassCalls calls{};
  };

  [[nodiscard]] bool has(Rank rank) const;
  [[nodiscard]] std::int64_t sender_count() const;
  /// The pass that its row names: the newest that is the job's, and never an older one than before.
  const SharedPass& file(const JobPasses& passes);

  std::int64_t id = 0;
  /// The `JobPasses::home` of all its parts.
  SharedPass home{};
  /// The oldest pass first.
  std::list<Part> parts{};
  SharedPass filed_under{};
  /// An earlier row with this home was written from calls that are forgotten.
  bool is_late = false;
  bool was_written = false;
  /// The journal has a copy, for the next chief.
  bool is_saved = false;
  /// Which of the phase's waits ends with its next row, or 0.
  std::int64_t wait = 0;
  /// As its last row had them. Empty if no row had its ranks.
  std::optional<Ranks> missing{};
  Budget::Lease lease{};
};

/// Sorts the calls of one step into rows: one for the first time, and one for each pass that goes
/// over the step again. So a rank that has stepped back by itself adds to the others' rows as soon
/// as it is past its old steps.
class StepDrafts {
 public:
  /// Guests have no passes. Their values add up until the job goes over the step again.
  struct Guests {
    SharedPass pass;
    /// They do not belong in the rows of passes before this order.
    PassIndex not_before = 0;
    bool is_late = false;
    bool was_written = false;
    bool has_news = false;
    PassCalls calls{};
  };

  explicit StepDrafts(std::int64_t step) : step_(step) {}

  /// The draft for the calls of `pass`. `next_id` is used up if it is new.
  Draft& draft_for(const SharedPass& pass, const JobPasses& passes, std::int64_t& next_id);
  Guests& guests_now(const JobPasses& passes);
  /// The guests' values that go into the draft's row, or null. `first_step` is the phase's lowest.
  Guests* guests_of(Draft& draft, const JobPasses& passes, std::int64_t first_step);

  /// By the order of their homes.
  std::map<PassIndex, Draft>& drafts() { return drafts_; }
  std::list<Guests>& guests() { return guests_; }
  /// Keeps a step that is logged over and over from growing.
  void forget_old_drafts();
  [[nodiscard]] std::size_t bytes() const;

 private:
  [[nodiscard]] bool is_forgotten(const SharedPass& pass) const;

  std::int64_t step_;
  std::map<PassIndex, Draft> drafts_;
  std::list<Guests> guests_;
};

}  // namespace gatherd::core
