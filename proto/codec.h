#pragma once

#include "proto/messages.h"
#include "proto/reader.h"

namespace gatherd::proto {

/// A frame of another version of the protocol, or from another release of gatherd.
struct WrongVersion : Malformed {
  using Malformed::Malformed;

  static constexpr std::string_view advice = "install one version of gatherd for chief and workers";
};

Bytes encode(const Message& message);

/// The frame of `head`, but with this key set, and with `pieces` in a row as its payload. Each is
/// copied once.
Bytes encode_contribution(const Contribution& head, std::initializer_list<std::string_view> pieces,
                          std::uint64_t key_set = 0, const KeySet* keys = nullptr);

/// Throws `Malformed`. Payloads share the frame's memory.
Message decode(const Bytes& frame);

template <class Body, std::size_t index = 0>
constexpr std::size_t type_of() {
  if constexpr (std::is_same_v<Body, std::variant_alternative_t<index, Message>>) {
    return index;
  } else {
    return type_of<Body, index + 1>();
  }
}

/// Whether its header says that it is one of these.
template <class... Bodies>
bool holds(const Bytes& frame) {
  constexpr std::size_t type_at = 3;
  return frame.size() > type_at &&
         ((static_cast<std::uint8_t>(frame.view()[type_at]) == type_of<Bodies>()) || ...);
}

}  // namespace gatherd::proto
