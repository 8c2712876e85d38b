#include "chief/run_status.h"

#include <thread>

#include "os/chief_lock.h"
#include "record/incidents.h"
#include "record/late_endings.h"
#include "record/reading/recorded_status.h"

namespace gatherd::chief {

Value ask_for_status(launch::Viewer& viewer, bool with_stacks) {
  using Stacks = proto::StatusQuery::Stacks;
  const auto ask = [&](Stacks stacks) {
    return viewer.ask(proto::StatusQuery{.stacks = stacks}, std::chrono::seconds(4));
  };
  Value status = ask(with_stacks ? Stacks::ask_anew : Stacks::leave_out);
  while (with_stacks && status.as<Dict>().find("stacks") == nullptr) {
    std::this_thread::sleep_for(2 * core::tick);
    status = ask(Stacks::collect);
  }
  return status;
}

Value status_of_directory(const std::string& dir, launch::Viewer& viewer, bool with_stacks,
                          std::optional<core::AttemptNumber> attempt) {
  std::string problem;
  try {
    if (os::has_chief(dir)) {
      Value live = ask_for_status(viewer, with_stacks);
      const JsonFields fields(live);
      if (!fields.has("attempt")) {
        if (!attempt) return live;
      } else if (const auto number = static_cast<core::AttemptNumber>(fields.integer("attempt"));
                 attempt.value_or(number) == number &&
                 (fields.text("outcome") == "running" || !record::has_late_endings(dir, number))) {
        return live;
      }
    }
  } catch (const Error& error) {
    if (os::has_chief(dir)) problem = error.what();
  }
  core::JobStatus status = record::recorded_status(dir, problem, attempt);
  if (with_stacks && status.attempt)
    status.stacks = record::saved_stacks(dir, status.attempt->number);
  return status.to_dict();
}

}  // namespace gatherd::chief
