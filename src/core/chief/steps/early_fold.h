#pragma once

#include <map>
#include <memory>
#include <set>

#include "core/reduce/combiner.h"

namespace gatherd::core {

/// The totals of a step's calls that were folded before its row was due. What is left of such a
/// call is its *outline*, which tells the `Combiner` who reported what. Ranks mostly have the same,
/// and share it, so memory grows with keys plus ranks.
class EarlyFold {
 public:
  struct Outline {
    /// For each value, its key's number and a stand-in for it, or that it is kept.
    std::shared_ptr<const std::string> shared{};
    /// The values that matter rank by rank.
    std::string kept{};
    /// A stand-in has a position in this for its shard, as ranks differ in those.
    std::vector<std::uint32_t> shards{};

    [[nodiscard]] std::size_t own_bytes() const {
      return kept.size() + (shards.size() * sizeof(std::uint32_t));
    }
  };

  /// `rules` must outlive this.
  explicit EarlyFold(KeyRules& rules) : rules_(rules) {}

  /// Adds a value to the totals of its pass.
  void add(std::string_view name, std::uint32_t pass, const Partial& partial);
  /// Adds a value to the outline that `take_outline` ends.
  void note(std::string_view name, const Partial& partial);
  /// Both.
  void add_and_note(std::string_view name, std::uint32_t pass, const Partial& partial);
  Outline take_outline();

  /// `visitor` gets each name, and a partial that it may move from.
  template <class Visitor>
  void for_each_value(const Outline& outline, Visitor&& visitor) const {
    proto::Reader kept(outline.kept);
    Partial partial;
    for (proto::Reader in(*outline.shared); !in.done();) {
      const auto key = in.get<std::uint32_t>();
      const bool is_kept = in.flag();
      if (!read_single(is_kept ? kept : in, partial)) partial = read_partial(is_kept ? kept : in);
      if (!is_kept && partial.share.layout != 0)
        partial.share.shard = outline.shards[partial.share.shard];
      visitor(names_.names()[key], partial);
    }
  }

  /// Hands over the totals of the passes from `first` to `last`, after their calls' outlines.
  void add_totals_to(Combiner& combiner, std::uint32_t first, std::uint32_t last) const;
  /// Drops the totals of the passes from `first` to `last`, and the outlines that nobody has.
  void forget(std::uint32_t first, std::uint32_t last);
  void forget_unused_outlines();

  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Totals {
    std::vector<KeyTotals> by_key;
    std::ptrdiff_t heap_bytes = 0;
  };

  struct ByContent {
    using is_transparent = void;
    using Shared = std::shared_ptr<const std::string>;

    bool operator()(const Shared& a, const Shared& b) const { return *a < *b; }
    bool operator()(const Shared& a, std::string_view b) const { return *a < b; }
    bool operator()(std::string_view a, const Shared& b) const { return a < *b; }
  };

  std::uint32_t number_of(std::string_view name);
  void add(std::uint32_t key, std::uint32_t pass, const Partial& partial);
  void note(std::uint32_t key, const Partial& partial);
  /// False if the value must be kept instead.
  bool write_stand_in(const Partial& partial);

  KeyRules& rules_;
  NameIndex names_;
  std::vector<bool> is_wanted_by_rank_;
  std::map<std::uint32_t, Totals> by_pass_;
  std::set<std::shared_ptr<const std::string>, ByContent> outlines_;
  std::size_t bytes_of_names_and_outlines_ = 0;
  /// The outline that is being made.
  proto::Writer shared_;
  proto::Writer kept_;
  std::vector<std::uint32_t> shards_;
};

}  // namespace gatherd::core
