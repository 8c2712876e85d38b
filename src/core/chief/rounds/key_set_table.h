#pragma once

#include <array>
#include <unordered_map>

#include "core/chief/rounds/repetition.h"

namespace gatherd::core {

/// The key sets that the ranks of an attempt have sent. Equal ones are one object, so a round can
/// tell at a glance that its members name the same keys. It may forget any, and then asks again.
class KeySetTable {
 public:
  /// Gives a contribution that has a key set its `keys`. False if they are not known.
  bool resolve(Rank from, proto::Contribution& contribution);
  /// Keeps the head of a contribution that is resolved. Empty unless it may be repeated.
  std::optional<Repetition> remember(Rank from, const proto::Contribution& contribution);
  /// Empty unless it repeats the last that was remembered with its key set.
  std::optional<Repetition> recall(Rank from, proto::Repeat&& repeat) const;

  void forget(Rank rank) { by_rank_.erase(rank); }

 private:
  struct Numbered {
    std::uint64_t number = 0;
    proto::SharedKeySet keys;
    std::shared_ptr<const Repetition::Head> head{};
  };

  proto::SharedKeySet intern(proto::SharedKeySet keys);
  void make_room();

  std::unordered_map<Rank, std::array<Numbered, proto::KeySet::slots>> by_rank_;
  std::unordered_map<std::string_view, proto::SharedKeySet> distinct_;
  std::size_t bytes_ = 0;
  std::size_t bytes_after_sweep_ = 0;
};

}  // namespace gatherd::core
