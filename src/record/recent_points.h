#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "record/timeline.h"

namespace gatherd::record {

/// Of some values of one key, those that are current, by lap and step. A point has an `origin`.
template <class Point>
std::vector<Point*> current_among(std::span<Point> points) {
  std::vector<Point*> current;
  for (Point& point : points) {
    if (!point.origin.is_replaced()) current.push_back(&point);
  }
  const auto position = [](const Point* point) {
    return std::pair(point->origin.lap(), point->origin.step);
  };
  std::ranges::sort(current, [&](const Point* a, const Point* b) {
    return position(a) != position(b) ? position(a) < position(b) : a->origin.outranks(b->origin);
  });
  current.erase(std::ranges::unique(current, {}, position).begin(), current.end());
  return current;
}

}  // namespace gatherd::record
