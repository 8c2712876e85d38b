#include "core/reduce/tally.h"

#include <algorithm>

#include "core/reduce/element.h"
#include "core/reduce/metric_table.h"
#include "core/reduce/owners.h"

namespace gatherd::core {
namespace {

/// What a node of an index or a map needs, beyond its content.
constexpr std::ptrdiff_t bytes_per_node = 72;

template <class Item>
std::ptrdiff_t bytes_of(const std::vector<Item>& items) {
  return static_cast<std::ptrdiff_t>(items.capacity() * sizeof(Item));
}

}  // namespace

std::uint32_t Tally::key_named(std::string_view name) {
  const std::uint32_t key = names_.intern(name);
  if (key == keys_.size()) [[unlikely]] {
    constexpr std::size_t usual_keys = 32;
    if (keys_.capacity() == 0) {
      keys_.reserve(usual_keys);
      open_outline_.reserve(usual_keys);
    }
    keys_.emplace_back();
    heap_bytes_ += bytes_per_node + std::ssize(name);
  }
  return key;
}

bool Tally::keeps_all(std::uint32_t key, KeyRules& rules) {
  std::optional<bool>& answer = keys_[key].keeps_all;
  if (!answer) [[unlikely]] {
    const std::string_view name = names_.names()[key];
    const KeyRules::Traits traits = rules.of(name);
    answer = traits.headline || traits.per_rank || has_open_owner(name);
  }
  return *answer;
}

void Tally::add(std::string_view name, proto::Reader& in, KeyRules& rules) {
  const std::uint32_t key = key_named(name);
  const std::string_view start = in.rest();
  if (proto::starts_with_single(start) && !keeps_all(key, rules)) {
    if (const auto number = load<double>(&start[2]); is_finite(number)) {
      in.raw(proto::single_bytes);
      return add_number(key, static_cast<Reducer>(start[1]), number);
    }
  }
  const Partial value = read_partial(in);
  if (is_summable(value)) heap_bytes_ += keys_[key].totals.add(value);
  note(key, value, start.substr(0, start.size() - in.rest().size()), rules);
}

void Tally::add_number(std::uint32_t key, Reducer reducer, double number) {
  heap_bytes_ += keys_[key].totals.add_number(spec_of(reducer).fold, number);
  auto& form = plain_forms_[static_cast<std::size_t>(reducer)];
  if (!form) form = number_of(Form({.reducer = reducer, .state = Cell{.weight = 1}}));
  open_outline_.push_back({key, *form});
}

void Tally::note(std::uint32_t key, const Partial& value, std::string_view encoded,
                 KeyRules& rules) {
  Entry& entry = open_outline_.emplace_back(Entry{key});
  if (!is_summable(value) || keeps_all(key, rules) || has_nonfinite(value)) {
    open_call_.kept += encoded;
    return;
  }
  entry.form = number_of(Form(value));
  if (value.share.layout != 0) entry.shard = position_of_shard(value.share.shard);
}

std::uint32_t Tally::number_of(Form form) {
  const auto [known, is_new] = form_numbers_.try_emplace(std::move(form), forms_.size());
  if (is_new) {
    forms_.push_back(&known->first);
    heap_bytes_ += bytes_per_node + static_cast<int>(sizeof(Form) + known->first.heap_bytes());
  }
  return known->second;
}

std::uint32_t Tally::position_of_shard(std::uint32_t shard) {
  // A rank holds few shards. If it has more, some are listed twice, rather than searched for.
  constexpr std::ptrdiff_t most_searched = 64;
  std::vector<std::uint32_t>& shards = open_call_.shards;
  const auto end = shards.begin() + std::min(std::ssize(shards), most_searched);
  if (const auto known = std::find(shards.begin(), end, shard); known != end)
    return static_cast<std::uint32_t>(known - shards.begin());
  shards.push_back(shard);
  return static_cast<std::uint32_t>(shards.size() - 1);
}

void Tally::end_call(Rank sender) {
  open_call_.sender = sender;
  open_call_.outline = stored(open_outline_);
  open_call_.kept.shrink_to_fit();
  open_outline_.clear();
  store_call(std::exchange(open_call_, {}));
}

void Tally::add_call(Rank sender, const proto::LogBatch& batch, const proto::LoggedCall& call,
                     KeyRules& rules) {
  batch.for_each_encoded(call,
                         [&](std::string_view name, proto::Reader& in) { add(name, in, rules); });
  end_call(sender);
}

Tally::Outlines::iterator Tally::stored(const Outline& outline) {
  if (!calls_.empty() && calls_.back().outline->first == outline) return calls_.back().outline;
  const auto [known, is_new] = outlines_.try_emplace(outline, 0);
  if (is_new) heap_bytes_ += bytes_per_node + bytes_of(known->first);
  return known;
}

void Tally::store_call(Call&& call) {
  ++call.outline->second;
  heap_bytes_ += bytes_of(call.shards) + std::ssize(call.kept);
  calls_.push_back(std::move(call));
}

void Tally::forget_call(const Call& call) {
  heap_bytes_ -= bytes_of(call.shards) + std::ssize(call.kept);
  if (--call.outline->second > 0) return;
  heap_bytes_ -= bytes_per_node + bytes_of(call.entries());
  outlines_.erase(call.outline);
}

Partial Tally::value_of(const Entry& entry, const Call& call, proto::Reader& kept) const {
  Partial value = entry.form == no_number ? read_partial(kept) : forms_[entry.form]->example();
  // Only a damaged tally has a shard beyond the last.
  if (entry.shard != no_number)
    value.share.shard = call.shards[entry.shard] % std::max(value.share.shards, 1U);
  return value;
}

void Tally::compact(KeyRules& rules) {
  std::vector<Call> calls = std::exchange(calls_, {});
  std::ranges::stable_sort(calls, {}, &Call::sender);
  for (auto first = calls.begin(); first != calls.end();) {
    const Rank sender = first->sender;
    const auto end = std::ranges::upper_bound(first, calls.end(), sender, {}, &Call::sender);
    if (end - first == 1) {
      calls_.push_back(std::move(*first++));
      continue;
    }
    MetricTable table;
    for (; first != end; forget_call(*first++)) {
      proto::Reader kept(first->kept);
      for (const Entry& entry : first->entries())
        table.add(names_.names()[entry.key], value_of(entry, *first, kept));
    }
    proto::Writer encoded;
    table.for_each([&](std::string_view name, const Partial& value) {
      encoded.clear();
      write_partial(encoded, value);
      note(key_named(name), value, encoded.view(), rules);
    });
    end_call(sender);
  }
}

std::size_t Tally::bytes() const {
  const std::ptrdiff_t bytes =
      heap_bytes_ + bytes_of(keys_) + bytes_of(calls_) + bytes_of(open_outline_);
  return sizeof(Tally) + static_cast<std::size_t>(bytes);
}

}  // namespace gatherd::core
