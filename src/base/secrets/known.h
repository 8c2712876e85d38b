#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/secrets/spans.h"

namespace gatherd::secrets {

/// The credentials that this process has seen, which are redacted even where nothing names them.
/// A set never changes and is never freed, so that neither a fork nor an exit can catch it locked.
class KnownValues {
 public:
  static constexpr std::size_t shortest = 8;
  /// A text that starts with this much of a longer value has a credential that was cut.
  static constexpr std::size_t enough_of_one = 32;

  static const KnownValues& current();
  /// Adds those that are long enough, while the process knows fewer than `most`.
  static void remember(const std::vector<std::string_view>& values, std::size_t most);

  void find_in(std::string_view text, Spans& found) const;

 private:
  void index();
  [[nodiscard]] std::size_t longest_at_start_of(std::string_view text) const;

  /// Sorted.
  std::vector<std::string_view> values_;
  /// For each, the size of every value that it starts with, as a bit. Only of short values.
  std::vector<std::uint32_t> sizes_within_;
  /// By a hash of a value's `shortest` first bytes.
  std::bitset<1U << 14U> starts_;
  /// Another thread may still be reading it.
  const KnownValues* earlier_ = nullptr;
  std::vector<std::string> own_values_;
};

}  // namespace gatherd::secrets
