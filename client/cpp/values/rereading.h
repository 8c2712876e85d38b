#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/partial.h"

namespace gatherd::client {

/// Notices that a `norm` is of tensors that it has already read in this step, as when gradients are
/// logged after each microbatch. The new reading then replaces the old. Not thread-safe.
class Rereading {
 public:
  /// Equal only for the same tensor, and never used again once that is gone.
  using Identity = std::uint64_t;

  static constexpr const char* overlap_text =
      "two calls of norm in one step have some tensors in common, but not all; pass the same list "
      "each time, or each tensor once";

  /// Forgets all, unless the step is that of the last call.
  void begin(std::int64_t step);
  /// Empty if some tensors were read before, but this is no earlier call again. The key then has no
  /// right value.
  std::optional<proto::Reading> read(std::string_view key, std::vector<Identity> tensors);

 private:
  struct Source {
    proto::Reading reading;
    std::size_t tensors = 0;
  };

  struct Key {
    /// Of the first call. Most keys have no second, and so are spared the index.
    std::vector<Identity> unindexed;
    std::map<Identity, std::size_t> source_of;
    std::vector<Source> sources;
  };

  std::int64_t step_ = -1;
  std::map<std::string, Key, std::less<>> keys_;
};

}  // namespace gatherd::client
