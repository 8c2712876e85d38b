#include "core/reduce/early_fold.h"

#include <algorithm>

#include "core/reduce/named_values.h"

namespace gatherd::core {
namespace {

/// What the index needs for a name, beyond its text.
constexpr std::size_t bytes_per_name = 72;

/// Like `partial` in all but its numbers.
Partial stand_in_for(const Partial& partial) {
  Partial stand_in = emptied(partial);
  stand_in.replicas = partial.replicas;
  stand_in.share = partial.share;
  if (!has_data(partial)) return stand_in;
  if (auto* moments = std::get_if<Moments>(&stand_in.state)) {
    moments->count = 1;
  } else if (auto* sketch = std::get_if<proto::Sketch>(&stand_in.state)) {
    sketch->entries = {{proto::Sketch::bin_of_zero, 1}};
  } else {
    cells_of(stand_in).front().weight = 1;
  }
  return stand_in;
}

}  // namespace

std::uint32_t EarlyFold::number_of(std::string_view name) {
  const std::uint32_t key = names_.intern(name);
  if (key == is_wanted_by_rank_.size()) {
    const KeyRules::Traits traits = rules_ != nullptr ? rules_->of(name) : KeyRules::Traits{};
    is_wanted_by_rank_.push_back(traits.headline || traits.per_rank || has_open_owner(name));
    bytes_of_names_and_outlines_ += name.size() + bytes_per_name;
  }
  return key;
}

void EarlyFold::add(std::string_view name, std::uint32_t pass, const Partial& partial) {
  add(number_of(name), pass, partial);
}

void EarlyFold::note(std::string_view name, const Partial& partial) {
  note(number_of(name), partial);
}

void EarlyFold::add_and_note(std::string_view name, std::uint32_t pass, const Partial& partial) {
  const std::uint32_t key = number_of(name);
  add(key, pass, partial);
  note(key, partial);
}

void EarlyFold::add(std::uint32_t key, std::uint32_t pass, const Partial& partial) {
  if (!is_summable(partial)) return;
  Totals& totals = by_pass_[pass];
  if (totals.by_key.size() <= key) totals.by_key.resize(key + 1);
  totals.heap_bytes += totals.by_key[key].add_and_measure(partial);
}

void EarlyFold::note(std::uint32_t key, const Partial& partial) {
  shared_.put<std::uint32_t>(key);
  const std::size_t flag = shared_.size();
  shared_.put<std::uint8_t>(0);
  if (!is_wanted_by_rank_[key] && write_stand_in(partial)) return;
  shared_.overwrite<std::uint8_t>(flag, 1);
  write_partial(kept_, partial);
}

bool EarlyFold::write_stand_in(const Partial& partial) {
  if (!is_summable(partial) || has_nonfinite(partial)) return false;
  if (is_plain_number(partial)) {
    proto::write_single(shared_, partial.reducer, 0);
    return true;
  }
  Partial stand_in = stand_in_for(partial);
  if (partial.share.layout != 0) {
    const auto position = static_cast<std::uint32_t>(
        std::ranges::find(shards_, partial.share.shard) - shards_.begin());
    // The codec takes no shard beyond the last.
    if (position >= std::min<std::size_t>(partial.share.shards, most_shards_in_a_call))
      return false;
    if (position == shards_.size()) shards_.push_back(partial.share.shard);
    stand_in.share.shard = position;
  }
  write_partial(shared_, stand_in);
  return true;
}

std::shared_ptr<const std::string> EarlyFold::take_shared() {
  auto known = outlines_.find(shared_.view());
  if (known == outlines_.end()) {
    known = outlines_.insert(std::make_shared<const std::string>(shared_.view())).first;
    bytes_of_names_and_outlines_ += shared_.size();
  }
  shared_.clear();
  return *known;
}

EarlyFold::Outline EarlyFold::take_outline() {
  return {take_shared(), std::string(std::exchange(kept_, {}).view()), std::exchange(shards_, {})};
}

std::optional<EarlyFold::Outline> EarlyFold::add_payload(std::string_view payload,
                                                         const proto::KeySet* keys) {
  try {
    for_each_named(payload, keys, [](std::string_view, proto::Reader& in) { skip_partial(in); });
  } catch (const Malformed&) {
    return std::nullopt;
  }
  Partial partial;
  for_each_named(payload, keys, [&](std::string_view name, proto::Reader& in) {
    read_partial_into(in, partial);
    add_and_note(name, 0, partial);
  });
  return take_outline();
}

void EarlyFold::take_totals_and_forms(SentFold& sent) {
  std::vector<std::uint32_t> keys;
  keys.reserve(sent.names.size());
  for (const std::string_view name : sent.names) keys.push_back(number_of(name));
  for (const auto& [pass, by_key] : sent.totals) {
    Totals& totals = by_pass_[pass];
    totals.by_key.resize(names_.size());
    for (std::size_t key = 0; key < by_key.size(); ++key) {
      KeyTotals& own = totals.by_key[keys[key]];
      totals.heap_bytes -= static_cast<std::ptrdiff_t>(own.heap_bytes());
      own.add(by_key[key]);
      totals.heap_bytes += static_cast<std::ptrdiff_t>(own.heap_bytes());
    }
  }
  for (const SentFold::Form& form : sent.forms) {
    for (proto::Reader in(form.values); !in.done();) {
      shared_.put<std::uint32_t>(keys[in.get<std::uint32_t>()]);
      const bool is_kept = in.flag();
      shared_.put<bool>(is_kept);
      if (!is_kept) shared_.raw(skip_partial(in));
    }
    sent.adopted.push_back(take_shared());
  }
}

EarlyFold::Outline EarlyFold::adopt(SentFold& sent, std::string_view call) {
  if (sent.adopted.empty()) take_totals_and_forms(sent);
  SentFold::Call own = SentFold::Call::read(call);
  return {sent.adopted[own.form], std::string(own.kept), std::move(own.shards)};
}

EarlyFold::FormNumbers EarlyFold::write(proto::Writer& out) const {
  proto::write_log_names(out, names_.names());
  FormNumbers numbers;
  out.count(outlines_.size());
  for (const auto& outline : outlines_) {
    numbers.emplace(outline.get(), numbers.size());
    out.blob(*outline);
  }
  out.count(by_pass_.size());
  for (const auto& [pass, totals] : by_pass_) {
    out.put<std::uint32_t>(pass);
    out.count(totals.by_key.size());
    for (const KeyTotals& key : totals.by_key) key.write(out);
  }
  return numbers;
}

void EarlyFold::Outline::write(proto::Writer& out, const FormNumbers& forms) const {
  out.put<std::uint32_t>(forms.at(shared.get()));
  out.count(shards.size());
  for (const std::uint32_t shard : shards) out.put<std::uint32_t>(shard);
  out.raw(kept);
}

void EarlyFold::add_totals_to(Combiner& combiner, std::uint32_t first, std::uint32_t last) const {
  for (auto pass = by_pass_.lower_bound(first); pass != by_pass_.end() && pass->first <= last;
       ++pass) {
    const std::vector<KeyTotals>& by_key = pass->second.by_key;
    for (std::size_t key = 0; key < by_key.size(); ++key)
      combiner.add_totals(names_.names()[key], by_key[key]);
  }
}

void EarlyFold::forget(std::uint32_t first, std::uint32_t last) {
  by_pass_.erase(by_pass_.lower_bound(first), by_pass_.upper_bound(last));
  forget_unused_outlines();
}

void EarlyFold::forget_unused_outlines() {
  std::erase_if(outlines_, [&](const auto& outline) {
    if (outline.use_count() == 1) bytes_of_names_and_outlines_ -= outline->size();
    return outline.use_count() == 1;
  });
}

std::size_t EarlyFold::bytes() const {
  std::size_t bytes = bytes_of_names_and_outlines_ + shared_.capacity();
  for (const auto& [pass, totals] : by_pass_) {
    bytes += (totals.by_key.capacity() * sizeof(KeyTotals)) +
             static_cast<std::size_t>(totals.heap_bytes);
  }
  return bytes;
}

}  // namespace gatherd::core
