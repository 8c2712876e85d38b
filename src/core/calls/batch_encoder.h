#pragma once

#include "core/calls/captured_call.h"
#include "core/calls/passes.h"
#include "core/calls/rate_clock.h"
#include "core/calls/step_ranges.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// Turns captured calls into batches: it numbers their names, gives them their passes, and gives
/// rates their seconds. A worker does this, or its chief for a worker that was killed.
class BatchEncoder {
 public:
  /// Of captured calls. A batch takes no more once it has this many.
  static constexpr std::size_t full_batch_bytes = 512 * limits::kib;

  /// Valid until the next `begin`.
  struct Body {
    std::string_view names;
    std::string_view calls;
  };

  bool tells_passes = false;

  /// Calls for the steps of `gaps` were dropped.
  void begin(const StepRanges& gaps);
  void add(const CapturedCall& call);
  Body finish();
  /// A call that is dropped still counts for the passes, or the rank would fall a lap behind.
  void skip(const CapturedCall& call) { read_values(call); }
  void note_dropped_calls() { rates_.reset(); }

  /// What it knows of earlier calls.
  void write_state(proto::Writer& out) const;
  /// Throws `Malformed`.
  void read_state(proto::Reader& in);

 private:
  proto::Pass read_values(const CapturedCall& call);

  Passes passes_;
  RateClock rates_;
  std::unique_ptr<NameIndex> names_;
  // These keep their memory.
  std::vector<std::pair<std::string_view, std::string_view>> values_;
  proto::Writer table_;
  proto::Writer calls_;
};

}  // namespace gatherd::core
