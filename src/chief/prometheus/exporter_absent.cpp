#include "chief/prometheus/exporter.h"

namespace gatherd::chief {

std::unique_ptr<Exporter> Exporter::start(const transport::Address& /*address*/) {
  throw Error(
      "this gatherd was built without Prometheus; install prometheus-cpp-dev and build it again");
}

}  // namespace gatherd::chief
