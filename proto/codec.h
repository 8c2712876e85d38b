#pragma once

#include "proto/messages.h"
#include "proto/reader.h"

namespace gatherd::proto {

/// A frame of another version of the protocol.
struct WrongVersion : Malformed {
  using Malformed::Malformed;
};

Bytes encode(const Message& message);

/// The frame of `head`, whose payload is `pieces` in a row. Each is copied once.
Bytes encode(Contribution head, std::initializer_list<std::string_view> pieces);

/// Throws `Malformed`. Payloads share the frame's memory.
Message decode(const Bytes& frame);

/// Whether its header says that it is from a viewer.
bool is_query(const Bytes& frame);

}  // namespace gatherd::proto
