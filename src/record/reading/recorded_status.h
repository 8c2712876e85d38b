#pragma once

#include <string>

#include "core/chief/diagnosis/status.h"

namespace gatherd::record {

/// What `run.json` tells of a run whose chief cannot be asked: because there is none, or else for
/// `chief_problem`.
core::JobStatus recorded_status(const std::string& dir, const std::string& chief_problem);

}  // namespace gatherd::record
