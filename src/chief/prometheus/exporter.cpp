#include "chief/prometheus/exporter.h"

#include <fmt/format.h>
#include <prometheus/exposer.h>

#include <mutex>

#include "base/text.h"
#include "chief/prometheus/series.h"

namespace gatherd::chief {
namespace {

/// The status has a lock of its own, held only to swap a pointer, since the chief's main thread
/// takes it.
struct Published final : prometheus::Collectable {
  [[nodiscard]] Families Collect() const override {
    Families families;
    std::unique_lock lock(status_mutex);
    const auto newest = status;
    lock.unlock();
    if (newest) add_job_series(*newest, families);
    const std::lock_guard values_lock(values_mutex);
    values.add_series(families);
    return families;
  }

  mutable std::mutex status_mutex;
  std::shared_ptr<const core::JobStatus> status;
  mutable std::mutex values_mutex;
  LatestValues values;
};

class HttpExporter final : public Exporter {
 public:
  HttpExporter(transport::Address address, const transport::Address& numeric)
      : address_(std::move(address)),
        exposer_(std::vector<std::string>{"listening_ports", host_and_port(numeric), "num_threads",
                                          "4", "request_timeout_ms", "10000"}) {
    address_.port = exposer_.GetListeningPorts().at(0);
    exposer_.RegisterCollectable(published_);
  }

  [[nodiscard]] std::string url() const override {
    return "http://" + host_and_port(address_) + "/metrics";
  }

  void publish(core::JobStatus status) override {
    auto newest = std::make_shared<const core::JobStatus>(std::move(status));
    const std::lock_guard lock(published_->status_mutex);
    published_->status.swap(newest);
  }

  void publish(const Row& row) override {
    const std::lock_guard lock(published_->values_mutex);
    published_->values.add(row);
  }

 private:
  static std::string host_and_port(const transport::Address& address) {
    return address.text().substr(std::string_view("tcp://").size());
  }

  transport::Address address_;
  std::shared_ptr<Published> published_ = std::make_shared<Published>();
  prometheus::Exposer exposer_;
};

}  // namespace

std::unique_ptr<Exporter> Exporter::start(const transport::Address& address) {
  const std::string failure = "cannot serve Prometheus at " + printable(address.text());
  const auto numeric = address.resolved();
  if (!numeric) throw Error(failure + ": no host has that name");
  try {
    return std::make_unique<HttpExporter>(address, *numeric);
  } catch (const std::exception&) {
    throw Error(failure + ": the port is in use or forbidden, or the address is not this host's");
  }
}

}  // namespace gatherd::chief
