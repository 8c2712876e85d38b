#include "record/launches.h"

#include "base/json.h"

namespace gatherd::record {

Launch launch_of(const RunFile& file, core::AttemptNumber attempt) {
  const core::AttemptHeader& header = file.history.attempts.at(attempt).header;
  const auto saved = file.config_files.find(attempt);
  const Value* command = header.program.find("command");
  return {header.outcome == core::AttemptOutcome::completed,
          (saved != file.config_files.end() ? saved->second
                                            : config_file_name(to_json(header.config) + "\n")) +
              (command != nullptr ? to_json(*command) : "")};
}

void note_launches(const std::string& dir, Timeline& timeline) {
  const auto file = RunFile::read_unless_damaged(dir);
  if (!file) return;
  for (const auto& [number, attempt] : file->history.attempts)
    timeline.note_launch(number, launch_of(*file, number));
}

}  // namespace gatherd::record
