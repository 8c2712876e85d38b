#pragma once

#include <map>

#include "core/chief/membership/roster.h"

namespace gatherd::core {

/// Finds where keys begin to be NaN, or to differ between replicas.
///
/// A *spell* is a key's unbroken run of such rows. Spells that overlap are one trouble, which is
/// laid to the ranks that began the first of them. A loss scaler makes gradients overflow now and
/// then, so an infinity, and a NaN in a key with "grad" in its name, count only once they last.
class BadValues {
 public:
  /// `kind` is `nonfinite` or `diverged`. The roster must outlive this.
  BadValues(const Roster& roster, Finding::Kind kind) : roster_(roster), kind_(kind) {}

  void note_row(const Row& row);
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  struct Spell {
    std::int64_t step;
    Ranks ranks;
    /// Counts the rows that the attempt has seen, since steps of different phases do not compare.
    std::uint64_t row_number;
    std::string_view what;
    int rows = 0;
    bool counts = false;
  };

  /// By phase and key.
  using Spells = std::map<std::pair<std::string, std::string>, Spell>;

  void end_spells(const Row& row, const Dict& bad);
  void extend_spell(const Row& row, const std::string& key, const Value& culprits);
  [[nodiscard]] Finding finding_on_first_spell() const;

  const Roster& roster_;
  Finding::Kind kind_;
  Spells spells_;
  std::uint64_t rows_seen_ = 0;
  Findings findings_;
};

}  // namespace gatherd::core
