#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/reduce/totals.h"

namespace gatherd::core {

/// An `EarlyFold` as a relay has sent it. Reading checks all of it, so that `EarlyFold::adopt`
/// cannot fail halfway. It points into the frame.
struct SentFold {
  /// What the calls with one outline have in common.
  struct Form {
    std::string_view values{};
    std::size_t kept = 0;
    /// For each position in a call's list of shards, how many shards there are.
    std::vector<std::uint32_t> shard_counts{};
  };

  /// What one call has for itself.
  struct Call {
    std::uint32_t form = 0;
    std::vector<std::uint32_t> shards{};
    std::string_view kept{};

    /// Throws `Malformed`.
    static Call read(std::string_view encoded);
  };

  /// These throw `Malformed`.
  explicit SentFold(proto::Reader& in);
  void check_call(std::string_view encoded) const;

  std::vector<std::string_view> names;
  std::vector<Form> forms;
  /// By pass, and then by key.
  std::vector<std::pair<std::uint32_t, std::vector<KeyTotals>>> totals;
  /// The forms as outlines of the fold that has adopted this, which only one may.
  std::vector<std::shared_ptr<const std::string>> adopted;
};

}  // namespace gatherd::core
