#include "core/reduce/tally.h"

#include <algorithm>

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

/// Like `partial` in all but its numbers and its shard.
Partial without_numbers(const Partial& partial) {
  Partial form = emptied(partial);
  form.replicas = partial.replicas;
  form.share = partial.share;
  form.share.shard = 0;
  if (!has_data(partial)) return form;
  if (auto* moments = std::get_if<Moments>(&form.state)) {
    moments->count = 1;
  } else if (auto* sketch = std::get_if<proto::Sketch>(&form.state)) {
    sketch->entries = {{proto::Sketch::bin_of_zero, 1}};
  } else {
    cells_of(form).front().weight = 1;
  }
  return form;
}

}  // namespace

std::uint32_t Tally::number_in(NameIndex& index, std::string_view text) {
  const std::size_t known = index.size();
  const std::uint32_t number = index.intern(text);
  if (number == known) heap_bytes_ += bytes_per_node + std::ssize(text);
  return number;
}

std::uint32_t Tally::key_named(std::string_view name) {
  const std::uint32_t key = number_in(names_, name);
  if (key == keys_.size()) keys_.emplace_back();
  return key;
}

void Tally::add(std::string_view name, const Partial& partial, KeyRules& rules) {
  constexpr std::size_t usual_keys = 32;
  if (keys_.empty()) {
    keys_.reserve(usual_keys);
    open_outline_.entries.reserve(usual_keys);
  }
  const std::uint32_t key = key_named(name);
  if (is_summable(partial)) heap_bytes_ += keys_[key].totals.add(partial);
  note(key, partial, rules);
}

void Tally::note(std::uint32_t key, const Partial& partial, KeyRules& rules) {
  std::optional<bool>& keeps_all = keys_[key].keeps_all;
  if (!keeps_all) {
    const std::string_view name = names_.names()[key];
    const KeyRules::Traits traits = rules.of(name);
    keeps_all = traits.headline || traits.per_rank || has_open_owner(name);
  }
  Entry& entry = open_outline_.entries.emplace_back(Entry{key});
  if (*keeps_all || !is_summable(partial) || has_nonfinite(partial)) {
    scratch_.clear();
    write_partial(scratch_, partial);
    open_call_.kept += scratch_.view();
    return;
  }
  entry.form = form_of(partial);
  if (partial.share.layout != 0) entry.shard = position_of_shard(partial.share.shard);
}

std::uint32_t Tally::form_of(const Partial& partial) {
  const auto look_up = [&] {
    scratch_.clear();
    write_partial(scratch_, without_numbers(partial));
    return number_in(forms_, scratch_.view());
  };
  if (!is_plain_number(partial)) return look_up();
  auto& known = plain_forms_[static_cast<std::size_t>(partial.reducer)];
  if (!known) known = look_up();
  return *known;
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

void Tally::end_call(Rank sender, const proto::Pass& pass) {
  open_outline_.pass = pass.number;
  open_outline_.rewinds_through = pass.rewinds_through;
  open_call_.sender = sender;
  open_call_.outline = stored(open_outline_);
  open_call_.kept.shrink_to_fit();
  open_outline_.entries.clear();
  store_call(std::exchange(open_call_, {}));
}

void Tally::add_call(Rank sender, const proto::LogBatch& batch, const proto::LoggedCall& call,
                     KeyRules& rules) {
  batch.for_each_value(
      call, [&](std::string_view name, const Partial& partial) { add(name, partial, rules); });
  end_call(sender, call.pass);
}

Tally::Outlines::iterator Tally::stored(const Outline& outline) {
  if (!calls_.empty() && calls_.back().outline->first == outline) return calls_.back().outline;
  const auto [known, is_new] = outlines_.try_emplace(outline, 0);
  if (is_new) heap_bytes_ += bytes_per_node + bytes_of(known->first.entries);
  return known;
}

void Tally::store_call(Call call) {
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
  if (entry.form == no_number) return read_partial(kept);
  proto::Reader in(forms_.names()[entry.form]);
  Partial form = read_partial(in);
  // Only a damaged tally has a shard beyond the last.
  if (entry.shard != no_number)
    form.share.shard = call.shards[entry.shard] % std::max(form.share.shards, 1U);
  return form;
}

void Tally::compact(KeyRules& rules) {
  std::vector<Call> calls = std::exchange(calls_, {});
  std::ranges::stable_sort(calls, {}, &Call::sender);
  // A call that rewinds stays apart, as it speaks only for its own keys.
  const auto group_of = [](const Call& call) {
    return std::tuple(call.sender, call.outline->first.pass, call.outline->first.rewinds_through);
  };
  for (auto first = calls.begin(); first != calls.end();) {
    const auto group = group_of(*first);
    const auto end =
        std::find_if(first, calls.end(), [&](const Call& call) { return group_of(call) != group; });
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
    table.for_each([&](std::string_view name, const Partial& partial) {
      note(key_named(name), partial, rules);
    });
    const auto [sender, pass, rewinds_through] = group;
    end_call(sender, {.number = pass, .rewinds_through = rewinds_through});
  }
}

std::size_t Tally::bytes() const {
  const std::ptrdiff_t bytes =
      heap_bytes_ + bytes_of(keys_) + bytes_of(calls_) + bytes_of(open_outline_.entries);
  return sizeof(Tally) + scratch_.capacity() + static_cast<std::size_t>(bytes);
}

}  // namespace gatherd::core
