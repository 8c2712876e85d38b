#pragma once

#include "core/bundler.h"
#include "core/clock.h"

namespace gatherd::core {

/// What a relay has for its parent. It all goes, in its order, when the first of it is due.
struct Upward {
  Bundler frames;
  Time due = Time::max();
  /// Under whose terms it folds.
  std::string chief_id;

  void add(Time when, proto::Route route, const Bytes& frame) {
    frames.add(route, frame);
    due = std::min(due, when);
  }

  void add_fold(Time now, bool is_round, const Bytes& body) {
    // The ranks send their parts again, which then pass as they are.
    if (body.size() > limits::log_call_bytes) return;
    add(now, proto::own_route, proto::encode(proto::Folded{chief_id, is_round, body}));
  }
};

}  // namespace gatherd::core
