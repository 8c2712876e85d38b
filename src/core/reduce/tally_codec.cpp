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
  for (const std::string_view form : forms_.names()) out.raw(form);
  out.count(outlines_.size());
  std::map<const Outline*, std::size_t> numbers;
  for (const auto& [outline, calls] : outlines_) {
    numbers.emplace(&outline, numbers.size());
    out.put<std::uint32_t>(outline.pass);
    out.put<std::int64_t>(outline.rewinds_through);
    out.count(outline.entries.size());
    for (const Entry& entry : outline.entries) out.put<Entry>(entry);
  }
  for (const Call& call : calls_) {
    out.varint(static_cast<std::uint64_t>(call.sender));
    out.varint(numbers.at(&call.outline->first));
    for (const std::uint32_t shard : call.shards) out.varint(shard);
    out.raw(call.kept);
  }
}

void Tally::merge(std::string_view encoded, const std::function<Rank(Rank)>& sender_of) {
  const auto at = [](const auto& items, std::uint64_t number) {
    if (number >= items.size())
      throw Malformed("a tally uses a key, form or outline that it lacks");
    return items[number];
  };
  proto::Reader in(encoded);
  // These three lists turn the other tally's numbers into those of this one.
  std::vector<std::uint32_t> keys(in.count(4));
  if (keys_.empty()) keys_.reserve(keys.size());
  for (std::uint32_t& key : keys) {
    key = key_named(in.text(limits::name_bytes));
    heap_bytes_ += keys_[key].totals.merge(in);
  }
  std::vector<std::uint32_t> forms(in.count(1));
  for (std::uint32_t& form : forms) form = number_in(forms_, skip_partial(in));

  struct Known {
    Outlines::iterator outline{};
    /// How many shards and kept values each call with this outline has.
    std::size_t shards = 0;
    std::size_t kept = 0;
  };
  std::vector<Known> outlines(in.count(16));
  for (Known& known : outlines) {
    Outline outline{in.get<std::uint32_t>(), in.get<std::int64_t>()};
    outline.entries.resize(in.count(sizeof(Entry)));
    for (Entry& entry : outline.entries) {
      entry = in.get<Entry>();
      entry.key = at(keys, entry.key);
      if (entry.form == no_number) ++known.kept;
      if (entry.form != no_number) entry.form = at(forms, entry.form);
      if (entry.shard != no_number)
        known.shards = std::max(known.shards, std::size_t{entry.shard} + 1);
    }
    known.outline = stored(outline);
  }

  while (!in.done()) {
    Call call{sender_of(static_cast<Rank>(in.varint()))};
    const Known known = at(outlines, in.varint());
    call.outline = known.outline;
    while (call.shards.size() < known.shards)
      call.shards.push_back(static_cast<std::uint32_t>(in.varint()));
    const char* first_kept = in.rest().data();
    for (std::size_t left = known.kept; left > 0; --left) skip_partial(in);
    call.kept.assign(first_kept, in.rest().data());
    store_call(std::move(call));
  }
}

void Tally::merge(const Tally& other) {
  proto::Writer encoded;
  other.encode(encoded);
  merge(encoded.view());
}

void Tally::check(std::string_view encoded, std::size_t senders) {
  proto::Reader(encoded).count(4, 2 * limits::keys);
  Tally().merge(encoded, [senders](Rank sender) {
    if (static_cast<std::size_t>(sender) >= senders)
      throw Malformed("a tally has an unknown sender");
    return sender;
  });
}

}  // namespace gatherd::core
