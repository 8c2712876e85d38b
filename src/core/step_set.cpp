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

std::optional<std::int64_t> StepSet::first_from(std::int64_t step) const {
  const auto stretch = std::ranges::lower_bound(stretches_, step, {}, &Stretch::last);
  if (stretch == stretches_.end()) return std::nullopt;
  return step <= stretch->first ? stretch->first : last_below(*stretch, step) + stretch->stride;
}

void StepSet::insert_all(const StepSet& others, std::size_t most_stretches, int most_below) {
  if (others.highest() < 0) return;
  // A stray step far ahead must not make all the steps below it go in one by one.
  if (const std::int64_t stray = highest();
      stray > others.lowest() && first_from(others.lowest()) == stray) {
    erase(stray, stray);
    insert_all(others, most_stretches, most_below);
    return insert(stray, most_stretches);
  }
  const std::int64_t end = highest();
  for (auto step = others.first_from(0); step && *step <= end && most_below-- > 0;
       step = others.first_after(*step))
    insert(*step, most_stretches);
  for (Stretch stretch : others.stretches_) {
    if (stretch.last <= end) continue;
    if (stretch.first <= end) stretch.first = last_below(stretch, end + 1) + stretch.stride;
    stretches_.push_back(stretch);
  }
  while (stretches_.size() > most_stretches) coarsen();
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

void StepSet::erase(std::int64_t first, std::int64_t last) {
  const auto begin = std::ranges::lower_bound(stretches_, first, {}, &Stretch::last);
  const auto end = std::ranges::upper_bound(stretches_, last, {}, &Stretch::first);
  if (first > last || begin >= end) return;
  std::vector<Stretch> rests;
  if (begin->first < first)
    rests.push_back({begin->first, last_below(*begin, first), begin->stride});
  if (const Stretch& top = *(end - 1); top.last > last)
    rests.push_back({last_below(top, last + 1) + top.stride, top.last, top.stride});
  stretches_.insert(stretches_.erase(begin, end), rests.begin(), rests.end());
}

void StepSet::write(proto::Writer& out) const {
  out.count(stretches_.size());
  for (const Stretch& stretch : stretches_) out.put<Stretch>(stretch);
}

StepSet StepSet::read(proto::Reader& in) {
  std::vector<Stretch> stretches(in.count(sizeof(Stretch)));
  std::int64_t previous = -1;
  for (Stretch& stretch : stretches) {
    stretch = in.get<Stretch>();
    if (stretch.first <= std::exchange(previous, stretch.last) || stretch.last < stretch.first ||
        stretch.stride < 1 || (stretch.last - stretch.first) % stretch.stride != 0)
      throw Malformed("the steps are out of order");
  }
  return StepSet(std::move(stretches));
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
