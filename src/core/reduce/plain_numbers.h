#pragma once

#include <span>

#include "proto/key_set.h"
#include "proto/writer.h"

/// A `reduce` in which every member has one plain number for each of the same keys needs no tally.
namespace gatherd::core {

/// Whether the payload has nothing but one single for each of these keys.
bool is_plain(const proto::SharedKeySet& keys, std::string_view payload);

/// Appends the reply of `NamedReals`, with the same bits as a `Tally` gives. The payloads must be
/// plain and of the same keys. False if they differ in a reducer, and then `out` is of no use.
bool reduce_plain(std::span<const std::string_view> payloads, proto::Writer& out);

}  // namespace gatherd::core
