#pragma once

#include <array>
#include <functional>
#include <map>

#include "core/reduce/combined.h"
#include "core/reduce/form.h"
#include "core/reduce/key_rules.h"
#include "core/reduce/totals.h"
#include "proto/log_batch.h"

namespace gatherd::core {

/// The values of one row or one `reduce`, from any number of calls. The result has the same bits
/// however the calls are split among tallies, as long as each sender's calls keep their order.
///
/// Each key has exact totals, which absorb the numbers of a value at once. What is left of the
/// value is its `Form`: its reducer, options and shape. The keys and forms of a call are its
/// *outline*. Ranks mostly have the same outlines, and each is stored once, so memory grows with
/// keys plus ranks. A value that matters for its own rank, such as a rate, is *kept* whole.
class Tally {
 public:
  using SenderOf = std::function<Rank(Rank)>;

  /// Adds the next partial of `in` to the call that `end_call` ends. Throws `Malformed`.
  void add(std::string_view name, proto::Reader& in, KeyRules& rules);
  void end_call(Rank sender);
  /// Adds the values of a logged call, and ends it.
  void add_call(Rank sender, const proto::LogBatch& batch, const proto::LoggedCall& call,
                KeyRules& rules);

  void encode(proto::Writer& out) const;
  /// Throws `Malformed` unless it is a tally whose senders are numbers below `senders`.
  static void check(std::string_view encoded, std::size_t senders);
  /// Adds the calls of a tally that is checked, or was encoded here. `sender_of` renames senders.
  void merge(std::string_view encoded, const SenderOf& sender_of = std::identity()) {
    decode(encoded, sender_of, this);
  }
  void merge(const Tally& other);

  /// A `per_rank` key gets a list with an entry for each of `members`, which include all senders
  /// but guests. `world_size` is needed only if the members are not the whole job.
  [[nodiscard]] Combined finish(const Ranks& members, KeyRules& rules,
                                std::size_t world_size = 0) const;

  /// Saves memory by joining each sender's calls into one. That changes no result, as long as
  /// this tally has each sender's calls from the first on.
  void compact(KeyRules& rules);

  [[nodiscard]] std::size_t key_count() const { return keys_.size(); }
  [[nodiscard]] std::size_t call_count() const { return calls_.size(); }
  [[nodiscard]] std::size_t bytes() const;

 private:
  class Finisher;

  /// For a value that is kept, and so has no form, and for one that is of no shard.
  static constexpr std::uint32_t no_number = UINT32_MAX;

  struct Key {
    KeyTotals totals;
    /// Whether all its values are kept. Empty until that is asked.
    std::optional<bool> keeps_all;
  };

  /// One value of an outline.
  struct Entry {
    std::uint32_t key = 0;
    std::uint32_t form = no_number;
    /// Ranks differ in their shards, so this is only a position in the call's list of those.
    std::uint32_t shard = no_number;

    // NOLINTNEXTLINE(modernize-use-nullptr): it reads the 0 of the comparison as a pointer.
    friend auto operator<=>(const Entry&, const Entry&) = default;
  };

  using Outline = std::vector<Entry>;
  /// With the number of calls that have each.
  using Outlines = std::map<Outline, std::size_t>;

  struct Call {
    Rank sender = 0;
    Outlines::iterator outline{};
    std::vector<std::uint32_t> shards{};
    /// The encoded values that are kept, in the order of the outline.
    std::string kept{};

    [[nodiscard]] const Outline& entries() const { return outline->first; }
  };

  /// With no tally to merge it `into`, it only checks.
  static void decode(std::string_view encoded, const SenderOf& sender_of, Tally* into);

  std::uint32_t key_named(std::string_view name);
  bool keeps_all(std::uint32_t key, KeyRules& rules);
  /// Adds one finite real number with no options, which most values are.
  void add_number(std::uint32_t key, Reducer reducer, double number);
  /// Adds a value to the open call, but not to the totals.
  void note(std::uint32_t key, const Partial& value, std::string_view encoded, KeyRules& rules);
  std::uint32_t number_of(Form form);
  std::uint32_t position_of_shard(std::uint32_t shard);
  Outlines::iterator stored(const Outline& outline);
  void store_call(Call&& call);
  void forget_call(const Call& call);
  /// The value of an entry of `call`: its form, or the next one in `kept`.
  Partial value_of(const Entry& entry, const Call& call, proto::Reader& kept) const;

  NameIndex names_;
  std::vector<Key> keys_;
  std::map<Form, std::uint32_t> form_numbers_;
  std::vector<const Form*> forms_;
  /// The forms of plain numbers, by their reducer.
  std::array<std::optional<std::uint32_t>, 4> plain_forms_;
  Outlines outlines_;
  std::vector<Call> calls_;
  std::ptrdiff_t heap_bytes_ = 0;

  Outline open_outline_;
  Call open_call_;
};

}  // namespace gatherd::core
