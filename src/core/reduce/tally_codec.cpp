// How a tally travels, and so how it is merged into another.
#include <algorithm>

#include "core/reduce/tally.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

void Tally::encode(proto::Writer& out) const {
  out.count(keys_.size());
  for (std::size_t key = 0; key < keys_.size(); ++key) {
    out.text(names_.names()[key]);
    keys_[key].totals.encode(out);
  }
  out.count(forms_.size());
  for (const Form* form : forms_) write_partial(out, form->example());
  out.count(outlines_.size());
  std::map<const Outline*, std::size_t> numbers;
  for (const auto& [outline, calls] : outlines_) {
    numbers.emplace(&outline, numbers.size());
    out.count(outline.size());
    for (const Entry& entry : outline) out.put<Entry>(entry);
  }
  for (const Call& call : calls_) {
    out.put<Rank>(call.sender);
    out.count(numbers.at(&call.outline->first));
    for (const std::uint32_t shard : call.shards) out.put<std::uint32_t>(shard);
    out.raw(call.kept);
  }
}

void Tally::decode(std::string_view encoded, const SenderOf& sender_of, Tally* into) {
  const auto at = [](const auto& items, std::uint64_t number) {
    if (number >= items.size())
      throw Malformed("a tally lacks a key, form or outline that it uses");
    return items[number];
  };
  proto::Reader in(encoded);
  // `keys`, `forms` and `outlines` turn the numbers of the encoded tally into those of `into`.
  std::vector<std::uint32_t> keys(in.count(4, into != nullptr ? UINT32_MAX : 2 * limits::keys));
  if (into != nullptr && into->keys_.empty()) into->keys_.reserve(keys.size());
  for (std::uint32_t& key : keys) {
    if (into == nullptr) {
      in.text(limits::name_bytes);
      KeyTotals().merge(in);
    } else {
      key = into->key_named(in.trusted_text());
      into->heap_bytes_ += into->keys_[key].totals.merge(in);
    }
  }
  std::vector<std::uint32_t> forms(in.count(1));
  for (std::uint32_t& form : forms) {
    const Partial example = read_partial(in);
    if (!is_summable(example)) throw Malformed("a tally has the form of a value that must be kept");
    if (into != nullptr) form = into->number_of(Form(example));
  }

  struct Known {
    Outlines::iterator outline{};
    /// How many shards and kept values each call with this outline has.
    std::size_t shards = 0;
    std::size_t kept = 0;
  };
  std::vector<Known> outlines(in.count(4));
  for (Known& known : outlines) {
    Outline outline(in.count(sizeof(Entry)));
    for (Entry& entry : outline) {
      entry = in.get<Entry>();
      entry.key = at(keys, entry.key);
      if (entry.form == no_number) ++known.kept;
      if (entry.form != no_number) entry.form = at(forms, entry.form);
      if (entry.shard != no_number)
        known.shards = std::max(known.shards, std::size_t{entry.shard} + 1);
    }
    if (into != nullptr) known.outline = into->stored(outline);
  }

  while (!in.done()) {
    const Rank sender = sender_of(in.get<Rank>());
    const Known known = at(outlines, in.get<std::uint32_t>());
    std::vector<std::uint32_t> shards;
    while (shards.size() < known.shards) shards.push_back(in.get<std::uint32_t>());
    const char* kept = in.rest().data();
    for (std::size_t left = known.kept; left > 0; --left) skip_partial(in);
    if (into != nullptr)
      into->store_call({sender, known.outline, std::move(shards), {kept, in.rest().data()}});
  }
}

void Tally::check(std::string_view encoded, std::size_t senders) {
  const auto checked = [senders](Rank sender) {
    if (static_cast<std::size_t>(sender) >= senders) throw Malformed("a tally's sender is unknown");
    return sender;
  };
  decode(encoded, checked, nullptr);
}

void Tally::merge(const Tally& other) {
  proto::Writer encoded;
  other.encode(encoded);
  merge(encoded.view());
}

}  // namespace gatherd::core
