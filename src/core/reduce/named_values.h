#pragma once

#include "proto/key_set.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// Goes through the payload of a `reduce`, whose names are `keys` unless that is null. `visitor`
/// gets a name and a reader, from which it must take one partial. Throws `Malformed`.
template <class Visitor>
void for_each_named(std::string_view payload, const proto::KeySet* keys, Visitor&& visitor) {
  proto::Reader in(payload);
  for (std::size_t i = 0; keys != nullptr ? i < keys->names().size() : !in.done(); ++i)
    visitor(keys != nullptr ? keys->names()[i] : in.text(limits::name_bytes), in);
  in.expect_end();
}

}  // namespace gatherd::core
