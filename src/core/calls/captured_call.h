#pragma once

#include <cstdint>
#include <string_view>

#include "core/clock.h"
#include "proto/reader.h"
#include "proto/writer.h"

namespace gatherd::core {

/// One call of `log` as the training thread leaves it, with names spelled out so that it needs no
/// lookup. It leaves the process only in a spool.
struct CapturedCall {
  std::int64_t step = 0;
  /// Seconds since the Unix epoch.
  double time = 0;
  Time when{};
  bool commit = false;
  std::string_view phase{};
  /// Pairs of a name and a partial.
  std::string_view values{};
};

inline void write_captured_call(proto::Writer& out, const CapturedCall& call) {
  out.put<std::int64_t>(call.step);
  out.put<double>(call.time);
  out.put<Time>(call.when);
  out.put<bool>(call.commit);
  out.text(call.phase);
  out.text(call.values);
}

inline CapturedCall read_captured_call(proto::Reader& in) {
  return {in.get<std::int64_t>(), in.get<double>(), in.get<Time>(), in.flag(),
          in.trusted_text(),      in.trusted_text()};
}

}  // namespace gatherd::core
