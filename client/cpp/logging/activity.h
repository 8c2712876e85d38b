#pragma once

#include <string>
#include <string_view>

#include "core/clock.h"
#include "gatherd/call_options.h"

namespace gatherd::client {

/// A rank's last call, for its heartbeats. It is put into words only then. Not thread-safe.
class Activity {
 public:
  void note_log(core::Time now, std::int64_t step, CallSite site) {
    note(now, Kind::log, {}, site);
    step_ = step;
  }
  void note_collective(core::Time now, const proto::Call& call, CallSite site);
  void note_section_begun(core::Time now, std::string_view name, CallSite site) {
    note(now, Kind::section_begun, name, site);
  }
  void note_section_ended(core::Time now, std::string_view name) {
    note(now, Kind::section_ended, name, {"", 0});
  }

  void describe(core::Time now, proto::Ping& ping) const;
  [[nodiscard]] std::optional<std::int64_t> last_step() const {
    return step_ >= 0 ? std::optional(step_) : std::nullopt;
  }

 private:
  enum class Kind : std::uint8_t { nothing, log, collective, section_begun, section_ended };

  void note(core::Time now, Kind kind, std::string_view section, CallSite site) {
    kind_ = kind;
    when_ = now;
    if (section_ != section) section_ = section;
    if (file_ != site.file) file_ = site.file;
    line_ = site.line;
  }

  Kind kind_ = Kind::nothing;
  core::Time when_;
  std::int64_t step_ = -1;
  proto::Call collective_;
  std::string section_;
  std::string file_;
  int line_ = 0;
};

/// Such as "train.py:88".
std::string site_text(CallSite site);

}  // namespace gatherd::client
