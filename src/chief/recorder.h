#pragma once

#include "core/chief/shared/effects.h"
#include "os/file.h"

namespace gatherd::chief {

/// Where a server's rows and log lines go. None of it may wait.
class Recorder {
 public:
  struct Progress {
    core::Ticket handled = 0;
    core::Ticket written = 0;
  };

  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  virtual void say(const core::Event& event) = 0;
  /// A new finding, as JSON.
  virtual void announce(const std::string& /*finding*/) {}
  virtual void write(core::RecordUpdate update) = 0;
  virtual Progress progress() = 0;
  virtual core::Shortfall shortfall() { return {}; }

  /// What has gone wrong with the files, or right again, since the last call.
  virtual std::vector<std::string> take_complaints() { return {}; }

  /// False if it keeps no files. Otherwise a later `take_excerpts` may have the answer.
  virtual bool ask_for_excerpt(const core::Peer& /*viewer*/, const proto::ExcerptQuery& /*query*/) {
    return false;
  }
  virtual std::vector<core::Effects::Send> take_excerpts() { return {}; }

  /// Rung when `progress` has changed or there are excerpts. Null if neither happens later.
  virtual const os::Doorbell* doorbell() { return nullptr; }
};

}  // namespace gatherd::chief
