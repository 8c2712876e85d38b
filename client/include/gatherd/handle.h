#pragma once

#include <memory>

#include "gatherd/value.h"

namespace gatherd {

namespace client {
class PendingRound;
}

namespace detail {

struct Access;

const Value& wait_for(client::PendingRound& round);
bool is_done(client::PendingRound& round);

}  // namespace detail

/// As a collective's first argument, makes it return a `Handle` and not wait.
struct AsyncOp {
  explicit AsyncOp() = default;
};
inline constexpr AsyncOp async_op{};

/// A collective that is under way. The group's next call waits for its ack.
template <class Result>
class Handle {
 public:
  /// Returns what the blocking call would, or throws its error. May be called again.
  Result wait() { return convert_(detail::wait_for(*round_)); }

  /// Whether the ack has come. Never waits.
  [[nodiscard]] bool done() const { return detail::is_done(*round_); }

 private:
  friend struct detail::Access;
  Handle(std::shared_ptr<client::PendingRound> round, Result (*convert)(const Value&))
      : round_(std::move(round)), convert_(convert) {}

  std::shared_ptr<client::PendingRound> round_;
  Result (*convert_)(const Value&);
};

}  // namespace gatherd
