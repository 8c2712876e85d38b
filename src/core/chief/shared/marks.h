#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/step_set.h"
#include "proto/call.h"

namespace gatherd::core {

using AttemptNumber = std::uint32_t;

/// A logged call's *position* is its batch's round, and then its index in the batch.
inline constexpr unsigned index_bits = 32;

/// A set of positions. Calls are mostly recorded in order, so it is mostly one span.
class CallSet {
 public:
  struct Span {
    std::uint64_t begin;
    std::uint64_t end;
  };

  void add(Span span);
  [[nodiscard]] bool contains(std::uint64_t position) const;
  /// All positions below this are in the set.
  [[nodiscard]] std::uint64_t first_absent() const { return first_absent_; }
  /// The spans after that, in their order.
  [[nodiscard]] const std::vector<Span>& later_spans() const { return later_; }
  [[nodiscard]] bool empty() const { return first_absent_ == 0 && later_.empty(); }

 private:
  std::uint64_t first_absent_ = 0;
  std::vector<Span> later_;
};

/// A set for each of some ranks. They lie in a row, as a large job changes them all in each step.
class CallSets {
 public:
  using Entry = std::pair<Rank, CallSet>;

  /// Fast if the ranks come in rising order.
  void set(Rank rank, CallSet calls);
  /// Null if the rank has none.
  [[nodiscard]] const CallSet* find(Rank rank) const;
  void update(const CallSets& newer);
  /// By rising rank.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

/// A rank of an attempt, or a guest, which outlasts attempts.
struct SenderName {
  AttemptNumber attempt = 0;
  Rank rank = 0;
  /// A guest's incarnation.
  std::string guest{};
};

/// The attempt and the guest of a `SenderName`, and a phase.
using SendersInPhase = std::tuple<AttemptNumber, std::string, std::string>;

/// An attempt, one of its phases, and a number within that.
using InPhase = std::tuple<AttemptNumber, std::string, std::int64_t>;

/// What is in the record, so that a restarted chief writes nothing twice.
struct Marks {
  /// For each sender and phase. An empty set says that the sender is forgotten.
  std::map<SendersInPhase, CallSets> calls{};
  /// For each pass, the steps that have a row of `log`. An empty set says that it is forgotten.
  std::map<InPhase, StepSet> steps{};
  /// For each group, the last round that wrote a row.
  std::map<std::pair<AttemptNumber, proto::GroupId>, std::uint64_t> rounds{};
  /// Under positive numbers, unwritten rows with calls of ranks that have left, which count as
  /// recorded. Under negative ones, the passes. An empty text says that it is no longer needed.
  std::map<InPhase, std::string> saved{};

  /// Null if there is none.
  [[nodiscard]] const CallSet* calls_of(const SendersInPhase& senders, Rank rank) const;
  void update(const Marks& newer);
};

}  // namespace gatherd::core
