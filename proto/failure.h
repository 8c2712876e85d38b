#pragma once

#include <cstdint>
#include <string>

#include "gatherd/error.h"

namespace gatherd::proto {

enum class FailureKind : std::uint8_t {
  mismatch,
  invalid_data,
  timeout,
  too_large,
  rank_lost,
  chief_lost,
  refused,
};

/// An error on its way to the ranks that will throw it.
struct Failure {
  FailureKind kind = FailureKind::refused;
  Ranks ranks{};
  std::string message{};

  [[nodiscard]] bool ends_group() const {
    return kind == FailureKind::rank_lost || kind == FailureKind::chief_lost;
  }

  [[noreturn]] void raise() const;

  friend bool operator==(const Failure&, const Failure&) = default;
};

}  // namespace gatherd::proto
