#include "proto/codec.h"
#include "tests/fuzz/targets.h"
#include "worker/vitals/flight_recorder.h"

namespace gatherd::fuzz {

void recorder_dumps(std::string_view input) {
  proto::Vitals vitals;
  try {
    vitals.groups = worker::groups_in(input, "gloo", 1.8e9);
    vitals.progress = worker::motion_in(input).progress;
  } catch (const Error&) {
    if (!vitals.groups) return;
  }
  vitals.groups->resize(std::min<std::size_t>(vitals.groups->size(), 256));
  // The chief must take whatever a worker makes of a dump.
  static_cast<void>(proto::decode(proto::encode(vitals)));
}

}  // namespace gatherd::fuzz
