#include "core/worker/sent_key_sets.h"

#include "proto/partial.h"

namespace gatherd::core {

bool SentKeySets::split_as(const proto::KeySet& keys, std::string_view pairs) {
  partials_.clear();
  proto::Reader in(pairs);
  for (const std::string_view name : keys.names()) {
    if (in.done() || in.trusted_text() != name) return false;
    // A copy of a known size needs no call.
    if (proto::starts_with_single(in.rest())) {
      partials_.raw(in.raw(proto::single_bytes));
    } else {
      partials_.raw(proto::skip_partial(in));
    }
  }
  return in.done();
}

SentKeySets::Entry* SentKeySets::split(std::string_view pairs) try {
  for (std::size_t tried = 0; tried < entries_.size(); ++tried) {
    Entry& entry = entries_[last_used_];
    if (entry.keys && split_as(*entry.keys, pairs)) return &entry;
    last_used_ = (last_used_ + 1) % entries_.size();
  }
  partials_.clear();
  proto::Writer names;
  for (proto::Reader in(pairs); !in.done();) {
    names.text(in.trusted_text());
    partials_.raw(proto::skip_partial(in));
  }
  return &add(std::make_shared<const proto::KeySet>(names.view()));
} catch (const Malformed&) {
  return nullptr;
}

SentKeySets::Entry& SentKeySets::add(proto::SharedKeySet keys) {
  last_used_ = ++numbered_ % entries_.size();
  return entries_[last_used_] = {numbered_, std::move(keys)};
}

SentKeySets::Entry& SentKeySets::entry_for(const proto::SharedKeySet& keys) {
  for (std::size_t tried = 0; tried < entries_.size(); ++tried) {
    Entry& entry = entries_[last_used_];
    if (entry.keys == keys) return entry;
    if (entry.keys && entry.keys->encoded() == keys->encoded()) {
      entry.keys = keys;
      return entry;
    }
    last_used_ = (last_used_ + 1) % entries_.size();
  }
  return add(keys);
}

Bytes with_names(const proto::KeySet& keys, std::string_view partials) {
  proto::Writer pairs;
  proto::Reader in(partials);
  for (const std::string_view name : keys.names()) {
    pairs.text(name);
    pairs.raw(proto::skip_partial(in));
  }
  return std::move(pairs).finish();
}

}  // namespace gatherd::core
