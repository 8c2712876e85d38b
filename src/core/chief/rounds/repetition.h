#pragma once

#include "proto/messages.h"

namespace gatherd::core {

/// Such as `reduce "eval" at train.py:12`.
inline std::string call_and_site(const proto::Contribution& contribution) {
  std::string text = to_string(contribution.call);
  if (!contribution.site.empty()) text.append(" at ").append(contribution.site);
  return text;
}

/// A contribution that `may_be_repeated`. All but its round and its values is shared with those of
/// its repeats.
struct Repetition {
  struct Head {
    /// With its keys, and no payload.
    proto::Contribution first;
    std::string call_and_site;
  };

  std::shared_ptr<const Head> head;
  std::uint64_t round = 0;
  Bytes payload{};

  [[nodiscard]] proto::Contribution in_full() const {
    proto::Contribution whole = head->first;
    whole.id.round = round;
    whole.size = payload.size();
    whole.payload = payload;
    return whole;
  }
};

}  // namespace gatherd::core
