#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/clock.h"

namespace gatherd::core {

/// Puts together the spools of dead ranks, which relays send in parts. A part that does not follow
/// the last, or finds no room, is ignored, since a relay sends all again until it is answered.
class SpoolParts {
 public:
  /// The whole spool, if this is its last part.
  std::optional<Bytes> add(Time now, const proto::Death& part);
  void forget_unheard_since(Time time);

 private:
  struct Unfinished {
    std::uint64_t size = 0;
    std::string start{};
    Time last_heard{};
  };

  /// By incarnation.
  std::map<std::string, Unfinished> unfinished_;
};

}  // namespace gatherd::core
