#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/clock.h"
#include "gatherd/error.h"

namespace gatherd::core {

/// Such as "rank 3" or "ranks 0-2, 5". `ranks` must be in rising order. After about `longest`
/// characters, the rest are only counted.
std::string ranks_text(const Ranks& ranks, std::size_t longest = 400);

/// Such as "0.25 s" or "131 s".
std::string duration_text(Duration duration);

/// Such as "1.5 GiB".
std::string size_text(std::uint64_t bytes);

/// Such as "1 row" or "2 rows".
std::string counted(std::uint64_t count, std::string_view noun);

/// Sorts ranks by what each did, to say who disagrees with whom.
class Factions {
 public:
  /// Ranks must come in rising order.
  void add(Rank rank, std::string description);

  [[nodiscard]] bool agree() const { return factions_.size() <= 1; }

  /// Such as "sum on rank 0; mean on ranks 1-3".
  [[nodiscard]] std::string text() const;

  [[nodiscard]] Ranks everyone() const { return except_larger_than(SIZE_MAX); }

  /// All but a faction that has more than half of the ranks.
  [[nodiscard]] Ranks at_fault() const;

  [[nodiscard]] const std::vector<std::pair<std::string, Ranks>>& all() const { return factions_; }

 private:
  [[nodiscard]] Ranks except_larger_than(std::size_t size) const;

  std::vector<std::pair<std::string, Ranks>> factions_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

}  // namespace gatherd::core
