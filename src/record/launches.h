#pragma once

#include "record/run_file.h"
#include "record/timeline.h"

namespace gatherd::record {

/// `file` must have that attempt.
Launch launch_of(const RunFile& file, core::AttemptNumber attempt);

/// Tells `timeline` how the attempts in the run's `run.json` began and ended, if that can be read.
void note_launches(const std::string& dir, Timeline& timeline);

}  // namespace gatherd::record
