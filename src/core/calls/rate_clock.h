#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "core/clock.h"
#include "proto/partial.h"

namespace gatherd::core {

/// Remembers when each `rate` was last reported, to give its count the seconds that it took.
class RateClock {
 public:
  /// Copies one encoded partial to `out`. A rate gets the time since the previous call with its
  /// key, or no data during the key's first step. With no `step`, every call is a step. `wall_time`
  /// is `when` in seconds since the Unix epoch.
  void copy_timed(proto::Writer& out, std::string_view encoded, std::string_view phase,
                  std::string_view key, std::optional<std::int64_t> step, Time when,
                  double wall_time);

  /// After calls were dropped, the next count does not cover the time since the last one seen.
  void reset() { keys_.clear(); }

  void write(proto::Writer& out) const;
  /// Throws `Malformed`.
  static RateClock read(proto::Reader& in);

 private:
  struct Entry {
    std::optional<std::int64_t> first_step;
    Time first;
    Time last;
  };

  /// By phase, key and share.
  std::map<std::tuple<std::string, std::string, proto::Share>, Entry> keys_;
};

}  // namespace gatherd::core
