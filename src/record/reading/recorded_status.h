#pragma once

#include <string>

#include "core/chief/diagnosis/status.h"

namespace gatherd::record {

/// What `run.json` tells of a run whose chief cannot be asked: because there is none, or else for
/// `chief_problem`. It is of the newest attempt unless one is given, and throws `Error` if the run
/// does not have that.
core::JobStatus recorded_status(const std::string& dir, const std::string& chief_problem,
                                std::optional<core::AttemptNumber> attempt = {});

/// The outcome and the findings of the last 32 attempts before this one.
List earlier_attempts(const std::string& dir, core::AttemptNumber attempt);

/// Those on which any attempt had a certain finding with the cause `gpu` or `network`.
std::set<std::string> bad_hosts(const std::string& dir);

}  // namespace gatherd::record
