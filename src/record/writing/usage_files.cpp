#include "record/writing/usage_files.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "record/system_rows.h"
#include "record/writing/event_format.h"
#include "record/writing/tensorboard.h"

namespace gatherd::record {
namespace {

void append_lines(const std::string& path, const std::vector<Dict>& lines) {
  if (lines.empty()) return;
  const os::Descriptor file = os::open_file(path, O_RDWR | O_CREAT | O_APPEND);
  const std::uint64_t size = os::size_of(file);
  std::string text = size > 0 && os::read_at(file, size - 1, 1) != "\n" ? "\n" : "";
  for (const Dict& line : lines) {
    append_json(text, line);
    text += '\n';
  }
  os::write_fully(file.get(), text);
}

}  // namespace

void UsageFiles::add(const core::RecordUpdate& update, const RunFile& run) try {
  append_lines(time_path(dir_), update.time_windows);
  append_lines(system_path(dir_), update.system_rows);
  if (with_tensorboard_ && !update.system_rows.empty() && !run.periods.empty())
    draw(update.system_rows, run.periods.begin()->second.started);
} catch (const Error&) {
  // The rows of metrics meet the same trouble, and it is told there.
  event_path_.clear();
}

void UsageFiles::draw(const std::vector<Dict>& rows, double run_began) {
  std::string events;
  const double time = rows[0].find("time")->number();
  if (event_path_.empty()) {
    os::make_directories(dir_ + "/tensorboard/system");
    event_path_ = next_event_file(dir_ + "/tensorboard/system");
    events::append_version(events, time);
  }
  std::string values;
  for (const auto& [name, figure] : curves_of_system(rows))
    events::append_scalar(values, "", name, figure);
  events::append_summary(events, time, static_cast<std::int64_t>(std::max(time - run_began, 0.0)),
                         values);
  const os::Descriptor file = os::open_file(event_path_, O_WRONLY | O_CREAT | O_APPEND);
  if (os::write_fully(file.get(), events) < events.size()) event_path_.clear();
}

}  // namespace gatherd::record
