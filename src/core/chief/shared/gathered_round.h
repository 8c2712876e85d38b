#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/chief/shared/history.h"
#include "core/reduce/tally.h"
#include "proto/messages.h"
#include "proto/parts.h"

namespace gatherd::core {

/// A round at which every member has arrived with the same call. The lists are in rank order.
struct GatheredRound {
  proto::RoundId id{};
  proto::GroupSpec group{};
  proto::Call call{};
  /// When the last member made its call, in seconds since the Unix epoch.
  double time = 0;
  Ranks ranks{};
  std::size_t world_size = 0;
  std::vector<std::string> sites{};
  std::vector<Bytes> payloads{};
  /// Null for a payload that has its own names.
  std::vector<proto::SharedKeySet> keys{};
  /// Only for a round that writes a row.
  KeyGlobs globs{};

  /// Set if some members were folded as they came, and `combine` adds the others to it. Only those
  /// others then have a site, a payload and keys, and `unfolded` lists them.
  std::shared_ptr<Tally> tally{};
  Ranks unfolded{};

  [[nodiscard]] const Ranks& ranks_with_payloads() const { return tally ? unfolded : ranks; }
};

/// What the ack of a round carries.
struct Outcome {
  std::optional<proto::Failure> failure{};
  proto::Rope payload{};
  /// If set, only this rank gets `payload`, and the others get `payload_of_others`.
  std::optional<Rank> only_for{};
  proto::Rope payload_of_others{};
  /// Written before the ack.
  SharedRow row{};

  [[nodiscard]] const proto::Rope& payload_for(Rank rank) const {
    return !only_for || *only_for == rank ? payload : payload_of_others;
  }
};

}  // namespace gatherd::core
