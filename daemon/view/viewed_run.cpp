#include "daemon/view/viewed_run.h"

#include <fmt/format.h>

#include <filesystem>

#include "base/text.h"
#include "chief/run_status.h"
#include "daemon/commands.h"
#include "launch/default_directory.h"
#include "os/process.h"
#include "record/reading/recorded_status.h"
#include "record/run_file.h"

namespace gatherd::cli {

using namespace std::chrono_literals;

std::optional<std::string> chosen_directory(const std::string& dir) {
  if (!dir.empty()) return record::run_at(dir);
  if (auto named = os::variable("GATHERD_DIR")) return record::run_at(*named);
  std::optional<std::pair<std::filesystem::file_time_type, std::string>> newest;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(launch::runs_root, error)) {
    const std::pair run(std::filesystem::last_write_time(record::rows_path(entry.path()), error),
                        entry.is_symlink() ? os::real_path(entry.path()) : entry.path().string());
    if (!error && (!newest || run > *newest)) newest = run;
  }
  return newest ? std::optional(newest->second) : std::nullopt;
}

std::string required_directory(const std::string& dir) {
  if (auto chosen = chosen_directory(dir)) return *chosen;
  throw Error(fmt::format("there is no run in {}/; name its directory", launch::runs_root));
}

ViewedRun::ViewedRun(const RunChoice& choice, bool follow) : attempt_(choice.attempt) {
  std::string address = choice.address;
  if (address.empty() && choice.dir.empty()) address = os::variable("GATHERD_ADDRESS").value_or("");
  if (!address.empty()) {
    if (attempt_) throw InvalidArgument("--attempt needs the run's directory, and not an address");
    viewer_ = launch::Viewer::at_address(address);
    for (bool told = false; follow;) {
      try {
        viewer_.ask(proto::StatusQuery{}, 2s);
        return;
      } catch (const launch::NoAnswer& error) {
        if (!std::exchange(told, true))
          report("note", fmt::format("{}; still waiting", error.what()));
      }
    }
    return;
  }
  if (follow) wait_for_beginning(choice);
  dir_ = required_directory(choice.dir);
  record::require_run(dir_);
  end_.emplace(dir_);
  viewer_ = launch::Viewer::of_directory(dir_);
}

void ViewedRun::wait_for_beginning(const RunChoice& choice) {
  for (bool told = false;; std::this_thread::sleep_for(core::tick)) {
    const auto dir = chosen_directory(choice.dir);
    if (dir && os::open_if_present(record::rows_path(*dir))) return;
    if (!std::exchange(told, true))
      report("note", fmt::format("waiting for a run to begin in \"{}\"",
                                 printable(dir.value_or(launch::runs_root))));
  }
}

record::Excerpt ViewedRun::excerpt(const proto::ExcerptQuery& query) {
  if (!dir_.empty()) return record::read_excerpt(dir_, query);
  // Long enough for a chief to be restarted.
  record::Excerpt excerpt = record::Excerpt::from_report(viewer_.ask(query, 15s));
  remote_has_ended_ = excerpt.run_has_ended;
  return excerpt;
}

bool ViewedRun::has_ended() { return end_ ? end_->has_come() : remote_has_ended_; }

Value ViewedRun::status(bool with_stacks) {
  if (dir_.empty()) return chief::ask_for_status(viewer_, with_stacks);
  Dict status = chief::status_of_directory(dir_, viewer_, with_stacks, attempt_).as<Dict>();
  const auto* attempt = status.find("attempt")->get_if<std::int64_t>();
  const auto number = static_cast<core::AttemptNumber>(attempt != nullptr ? *attempt : 0);
  status.append("earlier_attempts", record::earlier_attempts(dir_, number));
  return status;
}

}  // namespace gatherd::cli
