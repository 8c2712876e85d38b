// How long the chief takes to find the one stuck rank among 10,000, on a mesh of 100 by 100.
#include "os/process.h"
#include "tests/cpp/mesh_job.h"

int main() try {
  using Axis = gatherd::test::MeshJob::Axis;
  gatherd::test::MeshJob job(100, 100);
  job.run({Axis::row, Axis::column, Axis::world}, 6174, 3, false);
  const auto start = gatherd::os::now();
  const auto findings = job.causes();
  const gatherd::core::Seconds took = gatherd::os::now() - start;
  fmt::print("{} in {:.1f} ms: {}\n", findings.size(), 1000 * took.count(), findings.at(0).text);
} catch (const std::exception& error) {
  gatherd::os::warn(error.what());
  return 1;
}
