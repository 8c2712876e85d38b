#include "client/cpp/logging/activity.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gatherd::client {

std::string site_text(CallSite site) {
  if (site.file.empty()) return {};
  const fmt::format_int line(site.line);
  std::string text(site.file.substr(site.file.rfind('/') + 1));
  text += ':';
  text.append(line.data(), line.size());
  return text;
}

void Activity::note_collective(core::Time now, const proto::Call& call, CallSite site) {
  note(now, Kind::collective, {}, site);
  collective_ = call;
  step_ = call.step.value_or(step_);
}

void Activity::describe(core::Time now, proto::Ping& ping) const {
  switch (kind_) {
    case Kind::nothing:
      return;
    case Kind::log:
      ping.last_call = "log(step=" + std::to_string(step_) + ")";
      break;
    case Kind::collective:
      ping.last_call = to_string(collective_);
      break;
    case Kind::section_begun:
      ping.last_call = "timer " + quote(section_);
      break;
    case Kind::section_ended:
      ping.last_call = "the end of timer " + quote(section_);
  }
  if (!file_.empty()) ping.last_call += " at " + site_text({file_, line_});
  ping.last_call_age = std::chrono::duration_cast<proto::Milliseconds>(now - when_);
}

}  // namespace gatherd::client
