#pragma once

#include <memory>
#include <string>

#include "core/chief/shared/effects.h"

namespace gatherd::chief {

/// `chief.log` and the terminal, written by a thread of their own. Thread-safe, and never waits.
class ChiefLog {
 public:
  /// With no `terminal_level`, only the file is written. Throws `Error`.
  ChiefLog(const std::string& dir, std::optional<core::Severity> terminal_level);
  ChiefLog(const ChiefLog&) = delete;
  ChiefLog& operator=(const ChiefLog&) = delete;
  /// Waits until every line is written.
  ~ChiefLog();

  void say(core::Severity severity, const std::string& text);

 private:
  struct Logger;
  std::unique_ptr<Logger> logger_;
};

}  // namespace gatherd::chief
