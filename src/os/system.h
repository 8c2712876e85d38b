#pragma once

#include "os/process.h"

namespace gatherd::os {

/// What a server, a link and a run store ask of the machine. The simulation brings its own.
struct System {
  std::function<std::chrono::steady_clock::time_point()> now = os::now;
  std::function<double()> wall_time = os::wall_time;
  std::function<bool(const proto::Process&)> has_ended = os::has_ended;
  std::function<bool(const proto::Process&)> is_known_to_run = os::is_known_to_run;
};

}  // namespace gatherd::os
