#pragma once

#include <map>
#include <span>

#include "core/reduce/fold.h"
#include "gatherd/error.h"

namespace gatherd::core {

/// The squares of one `norm` over the tensors whose ranks do not know who else holds them.
///
/// A tensor that is not constant counts once, however many ranks have its fingerprint. Ranks whose
/// tensors of that sort are all alike form a *party*, and so do ranks that have none, if they have
/// the same distributed tensors. Equal constants say nothing, so one counts once for each party.
class ContentTotals {
 public:
  /// `others` are the rank's other partials of the key.
  void add_rank(const proto::Contents& contents, std::span<const Partial> others);

  /// Throws `InvalidData` if the parties do not tell whether some constants are copies.
  [[nodiscard]] Cell finish() const;

 private:
  struct Tensor {
    std::uint64_t fingerprint = 0;
    /// The last party that had it, and how often. One rank may have equal tensors, and each counts.
    std::uint32_t party = 0;
    std::uint32_t in_party = 0;
    std::uint32_t counted = 0;
  };

  struct Constant {
    Squares squares = 0;
    std::size_t ranks = 0;
    std::map<std::uint32_t, std::uint32_t> count_by_party;
  };

  /// Adds what no earlier party has.
  void add_party(const proto::Contents& contents, std::uint32_t party);
  /// Empty if it is new. There must be room.
  Tensor& find(std::uint64_t fingerprint);
  void make_room(std::size_t more);

  /// Ranks come in rising order, so this needs no exactness to have the same bits every time.
  Squares sum_ = 0;
  /// The tensors of the first party, for as long as it has no other to be compared with.
  proto::Contents first_party_;
  bool has_data_ = false;
  /// Numbered from 1, by a hash of what makes them alike. Party 0 has nothing to go by.
  std::map<std::uint64_t, std::uint32_t> parties_;
  /// Whether a party has some tensors in common with another, but not all.
  std::vector<bool> overlaps_ = {true};
  /// A hash table with no nodes, since a step can bring hundreds of tensors from each rank.
  std::vector<Tensor> tensors_;
  std::size_t most_tensors_ = 0;
  std::map<std::uint64_t, Constant> constants_;
};

}  // namespace gatherd::core
