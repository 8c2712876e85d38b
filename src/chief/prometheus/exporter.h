#pragma once

#include <memory>

#include "core/chief/diagnosis/status.h"
#include "transport/address.h"

namespace gatherd::chief {

/// Serves `/metrics` on threads of its own, from copies, so that a scraper delays nothing else.
/// Thread-safe.
class Exporter {
 public:
  /// Throws `Error` if it cannot listen, or was built without prometheus-cpp.
  static std::unique_ptr<Exporter> start(const transport::Address& address);

  Exporter() = default;
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  virtual ~Exporter() = default;

  /// With the port that it got.
  [[nodiscard]] virtual std::string url() const = 0;
  virtual void publish(core::JobStatus status) = 0;
  virtual void publish(const Row& row) = 0;
};

}  // namespace gatherd::chief
