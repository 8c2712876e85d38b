// Fits a line by data-parallel gradient descent.
//
//   gatherd run -n 3 --dir runs/line -- build/dev/bin/line_fit
#include <array>
#include <cstdio>
#include <random>
#include <vector>

#include "gatherd/gatherd.h"

namespace {

struct Point {
  double x;
  double y;
};

/// Points near y = 2x + 1. Higher ranks get more of them.
std::vector<Point> points_of(gatherd::Rank rank) {
  std::mt19937 random(static_cast<unsigned>(rank));
  std::normal_distribution<double> normal;
  std::vector<Point> points(100 * static_cast<std::size_t>(rank + 1));
  for (Point& point : points) {
    point.x = normal(random);
    point.y = (2 * point.x) + 1 + (0.1 * normal(random));
  }
  return points;
}

void fit(gatherd::Worker& worker) {
  constexpr int steps = 100;
  constexpr double learning_rate = 0.1;
  const std::vector<Point> points = points_of(worker.rank());
  double slope = 0;
  double intercept = 0;
  for (int step = 0; step < steps; ++step) {
    std::vector<double> squared_errors;
    std::array<double, 3> sums = {0, 0, static_cast<double>(points.size())};
    for (const auto& [x, y] : points) {
      const double error = (slope * x) + intercept - y;
      squared_errors.push_back(error * error);
      sums[0] += 2 * error * x;
      sums[1] += 2 * error;
    }
    const gatherd::Array total = worker.allreduce(sums);
    const auto all = total.values<double>();
    slope -= learning_rate * all[0] / all[2];
    intercept -= learning_rate * all[1] / all[2];
    worker.log(
        {{"loss", gatherd::mean(squared_errors)}, {"points_per_s", gatherd::rate(points.size())}},
        step);
  }
  const gatherd::Dict result = worker.reduce(
      {{"slope", slope}, {"intercept", intercept}, {"points", gatherd::sum(points.size())}},
      {.step = steps, .phase = "fit"});
  if (worker.rank() == 0) {
    std::printf("y = %.2fx + %.2f, from %.0f points\n", result.at("slope").number(),
                result.at("intercept").number(), result.at("points").number());
  }
}

}  // namespace

int main() {
  try {
    gatherd::Worker worker = gatherd::connect();
    fit(worker);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 1;
  }
}
