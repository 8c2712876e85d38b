#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client/cpp/values/capture.h"
#include "core/clock.h"

namespace gatherd::client {

/// A section that has begun. With neither field, it could not be timed.
struct Section {
  std::optional<core::Time> start{};
  std::shared_ptr<tensor::gpu::DeviceCall> on_device{};
};

/// The timed sections that have ended since a rank's last `log`. Not thread-safe.
class Sections {
 public:
  static std::string key_of(std::string_view name);
  /// Throws `InvalidArgument` for a name that can never be logged.
  static void validate(std::string_view name);

  /// False for a name too many.
  bool add(std::string_view name, double seconds);
  /// The same for a section that a device times. False also if too many wait for their devices.
  bool add(std::shared_ptr<const tensor::gpu::DeviceCall> timed);
  /// Appends a value for each, and starts over.
  void move_into(CapturedValues& values);

  [[nodiscard]] bool empty() const { return sections_.empty() && on_devices_.empty(); }

 private:
  /// In the order in which they first ended, with a cell of uses and seconds.
  std::vector<std::pair<std::string, proto::Cell>> sections_;
  std::deque<std::shared_ptr<const tensor::gpu::DeviceCall>> on_devices_;
};

}  // namespace gatherd::client
