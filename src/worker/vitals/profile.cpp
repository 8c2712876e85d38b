#include "worker/vitals/profile.h"

#include <cmath>

namespace gatherd::worker {

using proto::Use;

void Profile::note_glance(core::Time now, Glance glance, const OwnCalls& calls, bool has_a_step,
                          bool waits_for_peers) {
  constexpr std::size_t most_lines_kept = 256;
  const double seconds = core::Seconds(now - std::exchange(glanced_at_, now)).count();
  Use& use = glance.line.use;
  has_started_ = has_started_ || glance.trains || has_a_step || calls.timed == Use::data;
  if (calls.timed && use != Use::compile) use = *calls.timed;
  const bool saves_or_compiles = use == Use::checkpoint || use == Use::compile;
  if (saves_or_compiles && !waits_for_peers) computed_at_ = now;
  if (!has_started_ && !saves_or_compiles && !calls.timed) use = Use::startup;
  if (use == Use::training && waits_for_peers) use = Use::waiting;
  spent_[use] += seconds;
  if (!waits_for_peers && !glance.line.file.empty() && lines_.size() < most_lines_kept)
    lines_[std::move(glance.line)] += seconds;
}

void Profile::note_counters(core::Time now, const Counters& counters, bool has_queued_collectives) {
  // A loop that polls and sleeps stays below these.
  constexpr double least_cores = 0.05;
  constexpr double least_bytes_per_second = 150'000;
  constexpr double memory_seconds = 2.5;
  const auto last = std::exchange(counted_, std::pair(now, counters));
  if (!last) return;
  const Counters& before = last->second;
  const double seconds = core::Seconds(now - last->first).count();
  const auto bytes = static_cast<double>(counters.bytes - std::min(before.bytes, counters.bytes));
  recent_bytes_ = bytes + (recent_bytes_ * std::exp(-seconds / memory_seconds));
  const bool moves_much = bytes >= least_bytes_per_second * seconds / 4 &&
                          recent_bytes_ >= least_bytes_per_second * memory_seconds;
  if (moves_much || counters.calls != before.calls) worked_at_ = now;
  // A native call that keeps the interpreter to itself lets no glance through.
  const bool itself = counters.cpu_seconds - before.cpu_seconds >= least_cores * seconds &&
                      glanced_at_ >= last->first;
  const bool in_children =
      counters.childrens_cpu_seconds - before.childrens_cpu_seconds >= least_cores * seconds;
  if ((itself || in_children) && !has_queued_collectives) computed_at_ = now;
}

proto::Effort Profile::effort(core::Time now) const {
  const auto since = [&](const std::optional<core::Time>& when) {
    return when ? std::chrono::floor<proto::Milliseconds>(now - *when) : proto::Effort::never;
  };
  return {since(worked_at_), since(computed_at_)};
}

void Profile::move_time_into(proto::Samples& samples) {
  samples.spent = std::exchange(spent_, {});
  for (const auto& [line, seconds] : std::exchange(lines_, {}))
    samples.lines.push_back({line, seconds});
  std::ranges::stable_sort(samples.lines, std::greater(), &proto::LineTime::seconds);
  samples.lines.resize(std::min(samples.lines.size(), proto::Samples::most_lines));
}

}  // namespace gatherd::worker
