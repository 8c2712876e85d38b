#pragma once

#include <optional>
#include <string>

#include "core/chief/diagnosis/stack_survey.h"

/// The folder `incidents/` of a run directory.
namespace gatherd::record {

/// Keeps the first few and the latest. Throws `Error`.
void save_incident(const std::string& dir, const core::RecordUpdate::Incident& incident);

/// From the attempt's last incident. Empty if it had none, or the file is damaged.
std::optional<std::vector<core::StackSurvey::Answer>> saved_stacks(const std::string& dir,
                                                                   core::AttemptNumber attempt);

}  // namespace gatherd::record
