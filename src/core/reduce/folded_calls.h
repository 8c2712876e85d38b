#pragma once

#include <span>
#include <unordered_map>

#include "core/reduce/tally.h"
#include "proto/key_set.h"
#include "proto/messages.h"
#include "proto/wire_limits.h"

/// The two bodies of a `proto::Folded`. In their tallies a sender is a position in their list of
/// routes or batches. Those that read a body check all of it, throw `Malformed`, and point into it.
namespace gatherd::core {

/// Goes through the payload of a `reduce`, whose names are `keys` unless that is null. `visitor`
/// gets a name and a reader, from which it must take one partial. Throws `Malformed`.
template <class Visitor>
void for_each_named(std::string_view payload, const proto::KeySet* keys, Visitor&& visitor) {
  proto::Reader in(payload);
  for (std::size_t i = 0; keys != nullptr ? i < keys->names().size() : !in.done(); ++i)
    visitor(keys != nullptr ? keys->names()[i] : in.text(limits::name_bytes), in);
  in.expect_end();
}

/// Whether it is a call that can be folded before its round is complete.
bool can_fold_early(const proto::Contribution& contribution);
/// False, and nothing has changed, if the payload is malformed.
bool add_contribution(Tally& tally, Rank sender, const proto::Contribution& contribution,
                      KeyRules& rules);

/// Contributions to one round that differ only in their values, times and timeouts.
struct FoldedRound {
  explicit FoldedRound(const Bytes& body);

  /// With the latest time, the shortest timeout and no payload.
  proto::Contribution head;
  std::vector<proto::Route> routes;
  std::string_view tally;
};

class FoldedRoundWriter {
 public:
  explicit FoldedRoundWriter(proto::Contribution head);

  [[nodiscard]] bool fits(const proto::Contribution& other) const;
  /// False, and nothing has changed, if the payload is malformed.
  bool add(proto::Route route, const proto::Contribution& contribution, KeyRules& rules);
  void add(const FoldedRound& round);
  [[nodiscard]] bool empty() const { return routes_.empty(); }
  [[nodiscard]] Bytes finish() const;

 private:
  void note_times(const proto::Contribution& contribution);

  proto::Contribution head_;
  std::vector<proto::Route> routes_;
  Tally tally_;
};

/// Log batches. Those whose calls differ only in their values and times are a *party*, and their
/// calls stand once, with the latest time. Of the calls with the same phase, step and pass, the
/// first has as its values the tally of them all.
struct FoldedBatches {
  /// The values of each later call, which show only that it had some.
  static constexpr std::string_view in_earlier_call = "+";

  struct Batch {
    proto::Route route;
    std::uint32_t party;
    std::uint64_t round;
    std::uint64_t follows;
  };

  struct Party {
    std::uint32_t attempt = 0;
    std::vector<proto::LoggedCall> calls{};
  };

  explicit FoldedBatches(Bytes body);

  static bool has_tally(const proto::LoggedCall& call) {
    return !call.values.empty() && call.values != in_earlier_call;
  }

  Bytes encoded;
  /// What the one answer to the whole fold names.
  proto::RoundId id;
  std::vector<std::string_view> phases;
  std::vector<Batch> batches;
  /// Each has a batch.
  std::vector<Party> parties;
};

class FoldedBatchesWriter {
 public:
  void add(proto::Route route, proto::RoundId id, const proto::LogBatch& batch, KeyRules& rules);
  void add(const FoldedBatches& folded);
  /// `number` is the round of its id.
  [[nodiscard]] Bytes finish(std::uint64_t number) &&;

 private:
  /// The number of the party that has these calls. `add_values` gets each that has values, with
  /// the tally for them.
  template <class AddValues>
  std::uint32_t join_party(std::uint32_t attempt, std::span<const proto::LoggedCall> calls,
                           std::span<const std::string_view> phases, AddValues add_values);

  NameIndex phases_;
  std::vector<FoldedBatches::Batch> batches_;
  std::vector<FoldedBatches::Party> parties_;
  /// By all that a party's batches share.
  std::unordered_map<std::string, std::uint32_t> party_numbers_;
  /// By phase, step and pass.
  std::map<std::tuple<std::uint32_t, std::int64_t, proto::Pass>, Tally> tallies_;
};

}  // namespace gatherd::core
