#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "core/reduce/combiner.h"
#include "core/reduce/sent_fold.h"
#include "proto/key_set.h"

namespace gatherd::core {

/// The totals of calls that were folded before their result was due. What is left of such a
/// call is its *outline*, which tells the `Combiner` who reported what. Ranks mostly have the same,
/// and share it, so memory grows with keys plus ranks.
class EarlyFold {
 public:
  static constexpr std::size_t most_shards_in_a_call = 64;
  using FormNumbers = std::unordered_map<const std::string*, std::uint32_t>;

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

    /// The next value, from a reader of `kept` or of `shared`.
    void read_value(bool is_kept, proto::Reader& stand_ins, proto::Reader& own,
                    Partial& into) const {
      read_partial_into(is_kept ? own : stand_ins, into);
      if (!is_kept && into.share.layout != 0) into.share.shard = shards[into.share.shard];
    }

    /// As `adopt` takes it.
    void write(proto::Writer& out, const FormNumbers& forms) const;

    friend bool operator==(const Outline&, const Outline&) = default;
  };

  /// `rules` must outlive the last addition. With none, no key is wanted rank by rank.
  explicit EarlyFold(KeyRules* rules) : rules_(rules) {}

  /// Adds a value to the totals of its pass.
  void add(std::string_view name, std::uint32_t pass, const Partial& partial);
  /// Adds a value to the outline that `take_outline` ends.
  void note(std::string_view name, const Partial& partial);
  /// Both.
  void add_and_note(std::string_view name, std::uint32_t pass, const Partial& partial);
  Outline take_outline();
  /// Takes the payload of a `reduce`, whose names are `keys` unless that is null. Empty, and
  /// nothing has changed, if it is malformed.
  std::optional<Outline> add_payload(std::string_view payload, const proto::KeySet* keys);
  /// Takes a call that `sent` has checked. With the first, it takes the totals of them all.
  Outline adopt(SentFold& sent, std::string_view call);
  /// As `SentFold` reads it.
  FormNumbers write(proto::Writer& out) const;

  [[nodiscard]] std::size_t key_count() const { return names_.size(); }
  [[nodiscard]] std::string_view name_of(std::uint32_t key) const { return names_.names()[key]; }

  /// `visitor` gets each name, and a partial that it may move from.
  template <class Visitor>
  void for_each_value(const Outline& outline, Visitor&& visitor) const {
    proto::Reader kept(outline.kept);
    Partial partial;
    for (proto::Reader in(*outline.shared); !in.done();) {
      const auto key = in.get<std::uint32_t>();
      outline.read_value(in.flag(), in, kept, partial);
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
  std::shared_ptr<const std::string> take_shared();
  void take_totals_and_forms(SentFold& sent);
  /// False if the value must be kept instead.
  bool write_stand_in(const Partial& partial);

  KeyRules* rules_;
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
