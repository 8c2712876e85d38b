#pragma once

#include "proto/messages.h"
#include "proto/reader.h"

namespace gatherd::proto {

/// A frame of another version of the protocol.
struct WrongVersion : Malformed {
  using Malformed::Malformed;
};

Bytes encode(const Message& message);

/// The frame of `head`, but with this key set, and with `pieces` in a row as its payload. Each is
/// copied once.
Bytes encode_contribution(const Contribution& head, std::initializer_list<std::string_view> pieces,
                          std::uint64_t key_set = 0, const KeySet* keys = nullptr);

/// Throws `Malformed`. Payloads share the frame's memory.
Message decode(const Bytes& frame);

/// Whether its header says that it is from a viewer.
bool is_query(const Bytes& frame);

}  // namespace gatherd::proto
