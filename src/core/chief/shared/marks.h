#pragma once

#include <compare>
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
  [[nodiscard]] std::uint64_t first_absent() const {
    return spans_.empty() || spans_.front().begin > 0 ? 0 : spans_.front().end;
  }
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }

 private:
  std::vector<Span> spans_;
};

/// A rank of an attempt, or a guest, which outlasts attempts.
struct SenderName {
  AttemptNumber attempt = 0;
  Rank rank = 0;
  /// A guest's incarnation.
  std::string guest{};

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of the comparison for a pointer.
  friend auto operator<=>(const SenderName&, const SenderName&) = default;
};

/// An attempt, one of its phases, and a number within that.
using InPhase = std::tuple<AttemptNumber, std::string, std::int64_t>;

/// What is in the record, so that a restarted chief writes nothing twice.
struct Marks {
  /// For each sender and phase. An empty set says that the sender is forgotten.
  std::map<std::pair<SenderName, std::string>, CallSet> calls{};
  /// For each pass, the steps that have a row of `log`. An empty set says that it is forgotten.
  std::map<InPhase, StepSet> steps{};
  /// For each group, the last round that wrote a row.
  std::map<std::pair<AttemptNumber, proto::GroupId>, std::uint64_t> rounds{};
  /// Under positive numbers, unwritten rows with calls of ranks that have left, which count as
  /// recorded. Under negative ones, the passes. An empty text says that it is no longer needed.
  std::map<InPhase, std::string> saved{};

  void update(const Marks& newer);
};

}  // namespace gatherd::core
