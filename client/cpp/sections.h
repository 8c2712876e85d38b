#pragma once

#include <string>
#include <vector>

#include "client/cpp/capture.h"

namespace gatherd::client {

/// The timed sections that have ended since a rank's last `log`. Not thread-safe.
class Sections {
 public:
  /// Throws `InvalidArgument` for a name that can never be logged.
  static void validate(std::string_view name);

  /// False for a name too many.
  bool add(std::string_view name, double seconds);
  /// Appends a value for each, and starts over.
  void move_into(CapturedValues& values);

  [[nodiscard]] bool empty() const { return sections_.empty(); }

 private:
  /// In the order in which they first ended, with a cell of uses and seconds.
  std::vector<std::pair<std::string, proto::Cell>> sections_;
};

}  // namespace gatherd::client
