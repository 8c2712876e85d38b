#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "core/reduce/census.h"
#include "core/reduce/owners.h"
#include "core/reduce/tally.h"

namespace gatherd::core {

/// Shows each key's values to a `Census`, rank by rank. Two savings keep the time to keys plus
/// ranks. Keys that have the same forms in all outlines are of one *kind*, and share a census.
/// Consecutive ranks that have the same outlines are a *party*, and are shown to it together.
class Tally::Finisher {
 public:
  Finisher(const Tally& tally, KeyRules& rules) : tally_(tally), rules_(rules) {
    keys_.reserve(tally.keys_.size());
    order_.reserve(tally.keys_.size());
    for (const std::string_view name : tally.names_.names()) {
      const KeyTotals& totals = tally.keys_[keys_.size()].totals;
      keys_.push_back({.name = name, .totals = &totals});
      has_owners_ = has_owners_ || without_owner(name).size() < name.size();
    }
  }

  Combined finish(const Ranks& members, std::size_t world_size) && {
    sort_keys_into_kinds();
    visit_ranks();
    out_.guests = std::ranges::count_if(senders_, is_guest);
    out_.ranks = std::ssize(senders_) - out_.guests;
    out_.metrics.reserve(order_.size());
    const std::vector<std::string> owned_names = names_by_owner();
    const Census::Scope scope{members, std::max(world_size, members.size()), tally_.names_};
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const Key& key = *order_[i];
      const std::string_view name = has_owners_ ? owned_names[i] : key.name;
      key.census->finish(name, key.totals, scope, out_);
    }
    return std::move(out_);
  }

 private:
  using Calls = std::span<const std::pair<Rank, const Call*>>;

  struct Key {
    std::string_view name{};
    /// Null if its owner was open, and its census then adds up its numbers.
    const KeyTotals* totals = nullptr;
    std::uint32_t kind = 0;
    /// Null until a rank has reported it.
    Census* census = nullptr;
    /// Only the first key of a kind is shown to the census.
    bool is_first_of_kind = false;
    /// The last party whose ranks each had something of their own for it.
    const Rank* varies_in = nullptr;
    Rank first_rank = -1;
  };

  /// All keys begin as one kind, and each outline splits those kinds that it treats unequally.
  void sort_keys_into_kinds() {
    for (const auto& [outline, calls] : tally_.outlines_) {
      std::map<Entry, std::uint32_t> splits;
      auto split = splits.end();
      for (const Entry& entry : outline) {
        std::uint32_t& kind = keys_[entry.key].kind;
        const Entry treatment{kind, entry.form, entry.shard};
        if (entry.form == no_number) {
          kind = ++last_kind_;
          continue;
        }
        if (split == splits.end() || split->first != treatment)
          split = splits.try_emplace(treatment, ++last_kind_).first;
        kind = split->second;
      }
    }
  }

  void visit_ranks() {
    std::vector<std::pair<Rank, const Call*>> sorted;
    sorted.reserve(tally_.calls_.size());
    for (const Call& call : tally_.calls_) sorted.emplace_back(call.sender, &call);
    std::ranges::sort(sorted);
    // A census points into it, so it must not move.
    senders_.reserve(sorted.size());
    const auto outline_of = [](const auto& call) { return call.second->outline; };
    for (Calls rest = sorted; !rest.empty();) {
      const Calls party = rest;
      const Calls model = calls_of_first_rank(rest);
      const std::size_t earlier_senders = senders_.size();
      for (; std::ranges::equal(calls_of_first_rank(rest), model, {}, outline_of, outline_of);
           rest = rest.subspan(model.size()))
        senders_.push_back(rest.front().first);
      visit_party(std::span(senders_).subspan(earlier_senders),
                  party.first(party.size() - rest.size()));
    }
  }

  static Calls calls_of_first_rank(Calls calls) {
    const auto is_of_another = [&](const auto& call) { return call.first != calls.front().first; };
    return {calls.begin(), std::ranges::find_if(calls, is_of_another)};
  }

  void visit_party(std::span<const Rank> party, Calls calls) {
    // For each call of a rank. After the first rank, only what varies among the ranks is left.
    std::vector<Outline> unseen;
    for (const auto& [rank, call] : calls.first(calls.size() / party.size())) {
      for (const Entry& entry : unseen.emplace_back(call->entries())) {
        if (entry.form == no_number || entry.shard != no_number)
          keys_[entry.key].varies_in = party.data();
      }
    }
    const auto is_seen = [&](const Entry& entry) {
      const Key& key = keys_[entry.key];
      return entry.form != no_number && (key.varies_in != party.data() || !key.is_first_of_kind);
    };
    auto call = calls.begin();
    for (const Rank& rank : party) {
      open_owners_.clear();
      for (Outline& entries : unseen) {
        if (!entries.empty()) visit_call(*call->second, entries, {&rank, 1}, party);
        ++call;
        if (rank == party.front() && party.size() > 1) std::erase_if(entries, is_seen);
      }
    }
  }

  void visit_call(const Call& call, std::span<const Entry> entries, std::span<const Rank> rank,
                  std::span<const Rank> party) {
    proto::Reader kept(call.kept);
    for (const Entry& entry : entries) {
      Key& key = keys_[entry.key];
      if (has_owners_ && entry.form == no_number && has_open_owner(key.name)) {
        visit_open_key(key.name, call, rank, read_partial(kept));
        continue;
      }
      note_report(key, call);
      if (key.is_first_of_kind) {
        key.census->add(key.varies_in == party.data() ? rank : party,
                        tally_.value_of(entry, call, kept));
      }
    }
  }

  /// Only now is it known which model the value is of, and so which key.
  void visit_open_key(std::string_view name, const Call& call, std::span<const Rank> rank,
                      Partial&& partial) {
    if (open_owners_.add_if_checksum(name, partial)) return;
    auto& [settled, key] = *settled_keys_.try_emplace(open_owners_.settled(name)).first;
    if (key.census == nullptr) key = {.name = settled, .kind = ++last_kind_};
    note_report(key, call);
    key.census->add_with_numbers(rank, std::move(partial));
  }

  void note_report(Key& key, const Call& call) {
    if (key.census != nullptr) return;
    const auto [census, is_new] = censuses_.try_emplace(key.kind);
    if (is_new) census->second.traits = rules_.of(key.name);
    key.census = &census->second;
    key.is_first_of_kind = is_new;
    key.first_rank = call.sender;
    order_.push_back(&key);
  }

  /// The names that the keys have in the row. Empty if no key has an owner.
  std::vector<std::string> names_by_owner() {
    std::vector<std::string> shown;
    if (!has_owners_) return shown;
    std::unordered_map<std::string_view, std::size_t> owners;
    for (const Key* key : order_) ++owners[without_owner(key->name)];
    for (const Key* key : order_) {
      const std::string_view plain = without_owner(key->name);
      if (owners[plain] == 1) {
        shown.emplace_back(plain);
        continue;
      }
      shown.push_back(name_beside_other_owners(key->name, key->first_rank));
      if (key->totals != nullptr || !out_.errors.empty()) continue;
      out_.errors.push_back(
          {std::string(plain),
           {proto::FailureKind::invalid_data,
            {},
            fmt::format("the ranks hold different plain tensors under one name, and nothing shows "
                        "whether those are shards; each has keys of its own, such as {}",
                        quote(shown.back()))}});
    }
    return shown;
  }

  const Tally& tally_;
  KeyRules& rules_;
  /// By the tally's numbers.
  std::vector<Key> keys_;
  std::unordered_map<std::string, Key> settled_keys_;
  /// As the row has them: in the order in which the ranks, from the lowest on, first name them.
  std::vector<const Key*> order_;
  std::uint32_t last_kind_ = 0;
  /// By kind.
  std::map<std::uint32_t, Census> censuses_;
  Ranks senders_;
  bool has_owners_ = false;
  OpenOwners open_owners_;
  Combined out_;
};

Combined Tally::finish(const Ranks& members, KeyRules& rules, std::size_t world_size) const {
  return Finisher(*this, rules).finish(members, world_size);
}

}  // namespace gatherd::core
