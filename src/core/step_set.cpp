#include "core/step_set.h"

#include <algorithm>
#include <numeric>

namespace gatherd::core {
namespace {

/// The stretch's last step below `step`, which must be above its first.
std::int64_t last_below(const StepSet::Stretch& stretch, std::int64_t step) {
  return step - 1 - ((step - 1 - stretch.first) % stretch.stride);
}

}  // namespace

bool StepSet::contains(std::int64_t step) const {
  if (step > highest()) return false;
  const auto stretch = std::ranges::lower_bound(stretches_, step, {}, &Stretch::last);
  return step >= stretch->first && (step - stretch->first) % stretch->stride == 0;
}

void StepSet::insert_anywhere(std::int64_t step) {
  if (contains(step)) return;
  auto next = std::ranges::lower_bound(stretches_, step, {}, &Stretch::last);
  if (next != stretches_.end() && next->first < step) {
    const Stretch before{next->first, last_below(*next, step), next->stride};
    next->first = before.last + before.stride;
    next = stretches_.insert(next, before) + 1;
  }
  if (next != stretches_.begin()) {
    Stretch& before = *(next - 1);
    if (before.first == before.last) before.stride = step - before.last;
    if (step - before.last == before.stride) {
      before.last = step;
      return;
    }
  }
  stretches_.insert(next, {step, step});
}

void StepSet::erase_from(std::int64_t step) {
  while (!stretches_.empty() && stretches_.back().first >= step) stretches_.pop_back();
  if (highest() >= step) stretches_.back().last = last_below(stretches_.back(), step);
}

void StepSet::coarsen() {
  const auto end = stretches_.begin() + (std::ssize(stretches_) / 2) + 1;
  Stretch merged{stretches_.front().first, (end - 1)->last, 0};
  for (auto stretch = stretches_.begin(); stretch != end; ++stretch) {
    merged.stride = std::gcd(merged.stride, stretch->first - merged.first);
    if (stretch->last > stretch->first) merged.stride = std::gcd(merged.stride, stretch->stride);
  }
  *stretches_.erase(stretches_.begin(), end - 1) = merged;
}

}  // namespace gatherd::core
