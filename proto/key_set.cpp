#include "proto/key_set.h"

#include <algorithm>

#include "proto/wire_limits.h"

namespace gatherd::proto {

KeySet::KeySet(std::string_view encoded) {
  if (encoded.size() > limits::inline_payload_bytes) throw Malformed("a key set is too large");
  encoded_ = encoded;
  for (Reader in(encoded_); !in.done();) names_.push_back(in.text(limits::name_bytes));
  std::vector<std::string_view> sorted = names_;
  std::ranges::sort(sorted);
  are_distinct_ = std::ranges::adjacent_find(sorted) == sorted.end();
}

Dict NamedReals::to_dict() const {
  Dict dict;
  dict.reserve(keys->names().size());
  for (const std::string_view name : keys->names()) dict.append(name, (*this)[dict.size()]);
  return dict;
}

}  // namespace gatherd::proto
