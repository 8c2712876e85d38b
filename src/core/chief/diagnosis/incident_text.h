#pragma once

#include "core/chief/diagnosis/stack_survey.h"

namespace gatherd::core {

/// The content of a file in `incidents/`. `time` is in seconds since the Unix epoch.
std::string incident_text(const AttemptHeader& header, double time, const Roster& roster,
                          const StackSurvey& stacks);

}  // namespace gatherd::core
