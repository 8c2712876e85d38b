#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace gatherd {

using Rank = std::int32_t;
using Ranks = std::vector<Rank>;

/// The base of every error that gatherd throws.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, Ranks ranks = {})
      : std::runtime_error(message), ranks_(std::move(ranks)) {}

  /// The ranks at fault, in rising order. Empty when no rank is.
  [[nodiscard]] const Ranks& ranks() const noexcept { return ranks_; }

 private:
  Ranks ranks_;
};

/// The members of a group made different calls. The next round works.
struct Mismatch : Error {
  using Error::Error;
};

/// Values that have no result, such as an integer sum that overflows. The next round works.
struct InvalidData : Error {
  using Error::Error;
};

/// A deadline passed. The next round works.
struct Timeout : Error {
  using Error::Error;
};

/// A round does not fit in the chief's `max_round_bytes`. The next round works.
struct TooLarge : Error {
  using Error::Error;
};

/// A member has gone. This ends its groups' collectives for the attempt.
struct RankLost : Error {
  using Error::Error;
};

/// The chief has gone. This ends the group's collectives for the attempt.
struct ChiefLost : Error {
  using Error::Error;
};

/// The chief turned this worker or its message away.
struct Refused : Error {
  using Error::Error;
};

/// An argument or a setting that cannot work.
struct InvalidArgument : Error {
  using Error::Error;
};

/// A value of a type that gatherd cannot reduce or send.
struct UnsupportedType : Error {
  using Error::Error;
};

}  // namespace gatherd
