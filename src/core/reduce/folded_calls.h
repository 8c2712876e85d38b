#pragma once

#include "core/reduce/early_fold.h"
#include "proto/log_batch.h"
#include "proto/messages.h"

/// The two bodies of a `proto::Folded`. Those that read one throw `Malformed`, and point into it.
namespace gatherd::core {

/// Contributions to one round that differ only in their values, times and timeouts.
struct FoldedRound {
  /// Members next to each other in `routes` that have all in common.
  struct Party {
    std::size_t members;
    /// For `EarlyFold::adopt`.
    std::string_view call;
  };

  explicit FoldedRound(const Bytes& body) : FoldedRound(body, proto::Reader(body.view())) {}

  /// With the latest time, the shortest timeout and no payload.
  proto::Contribution head;
  SentFold fold;
  std::vector<Party> parties;
  std::vector<proto::Route> routes;

 private:
  FoldedRound(const Bytes& body, proto::Reader in);
};

class FoldedRoundWriter {
 public:
  FoldedRoundWriter(proto::Contribution head, KeyRules* rules);

  /// Whether it is a call that can be folded at all.
  static bool takes(const proto::Contribution& contribution);
  [[nodiscard]] bool fits(const proto::Contribution& other) const;
  /// False, and nothing has changed, if the payload is malformed.
  bool add(proto::Route route, const proto::Contribution& contribution);
  void add(FoldedRound& round);
  [[nodiscard]] bool empty() const { return members_.empty(); }
  [[nodiscard]] Bytes finish() const;

 private:
  void note_times(const proto::Contribution& contribution);

  proto::Contribution head_;
  EarlyFold fold_;
  /// How many members in a row have each outline.
  std::vector<std::pair<std::size_t, EarlyFold::Outline>> parties_;
  std::vector<proto::Route> members_;
};

/// Log batches whose calls are all there, but whose values are folded step by step.
struct FoldedBatches {
  struct Call {
    /// Its `values` are for `EarlyFold::adopt`.
    proto::LoggedCall call;
    /// Null if it has no values.
    SentFold* fold = nullptr;
  };
  struct Batch {
    proto::Route route;
    proto::RoundId id;
    std::uint64_t follows;
    std::span<Call> calls{};
  };

  explicit FoldedBatches(Bytes body);

  Bytes encoded;
  std::vector<std::string_view> phases;
  std::vector<Batch> batches;

 private:
  std::vector<SentFold> folds_;
  std::vector<Call> calls_;
};

class FoldedBatchesWriter {
 public:
  /// `rules` must outlive this.
  explicit FoldedBatchesWriter(KeyRules& rules) : rules_(rules) {}

  void add(proto::Route route, proto::RoundId id, const proto::LogBatch& batch);
  void add(FoldedBatches& folded);
  [[nodiscard]] Bytes finish();

 private:
  struct Step {
    explicit Step(KeyRules& rules) : fold(&rules) {}

    EarlyFold fold;
    /// These are known once it is written.
    std::size_t number = 0;
    EarlyFold::FormNumbers forms;
  };
  struct Call {
    proto::LoggedCall call;
    Step* step = nullptr;
    EarlyFold::Outline outline{};
  };

  Call& add_call(proto::LoggedCall call, std::string_view phase);

  KeyRules& rules_;
  NameIndex phases_;
  std::map<std::pair<std::uint32_t, std::int64_t>, Step> steps_;
  /// Each with the number of its calls.
  std::vector<std::pair<FoldedBatches::Batch, std::size_t>> batches_;
  std::vector<Call> calls_;
};

}  // namespace gatherd::core
