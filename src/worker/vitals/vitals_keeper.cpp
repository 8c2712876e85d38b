#include "worker/vitals/vitals_keeper.h"

#include <algorithm>

#include "worker/vitals/sampler.h"

namespace gatherd::worker {

proto::Vitals VitalsKeeper::vitals(core::Time now) const {
  const std::lock_guard lock(mutex_);
  proto::Vitals vitals = vitals_;
  vitals.idle = std::chrono::duration_cast<proto::Milliseconds>(now - last_progress_);
  return vitals;
}

void VitalsKeeper::note_sample(core::Time now, std::optional<std::int64_t> step, Motion recorded) {
  Motion motion = reported_.motion();
  motion += recorded;
  const std::uint64_t rounds_ended = waits_ended_;
  const bool is_waiting = motion.is_waiting || waits_begun_ > rounds_ended;
  const std::lock_guard lock(mutex_);
  if (std::exchange(vitals_.progress, motion.progress) != motion.progress) last_progress_ = now;
  vitals_.is_waiting = motion.is_waiting;
  if (!step) return;
  // Each step weighs the same, so a long checkpoint on one rank is one slow step and no more.
  if (proto::Pace& pace = vitals_.pace; std::exchange(pace.last_step, *step) != *step) {
    const std::uint64_t progress = motion.progress + rounds_ended;
    if (step_.samples > 0 && progress != step_.first_progress) {
      ++pace.steps;
      pace.waited += static_cast<double>(step_.waiting) / step_.samples;
    }
    step_ = {.first_progress = progress};
  }
  ++step_.samples;
  if (is_waiting) ++step_.waiting;
}

void VitalsKeeper::note_memory(const proto::Memory& memory) {
  const std::lock_guard lock(mutex_);
  vitals_.memory = memory;
  if (memory.resident <= resident_told_ + (resident_told_ / 8)) return;
  resident_told_ = memory.resident;
  has_news_ = true;
}

void VitalsKeeper::note_trouble(proto::RecorderTrouble trouble) {
  const std::lock_guard lock(mutex_);
  if (options_.world_size > 1) vitals_.recorder_trouble = trouble;
}

void VitalsKeeper::ask_for_groups() {
  {
    const std::lock_guard lock(mutex_);
    ++questions_;
  }
  wake_sampler();
}

std::optional<std::uint64_t> VitalsKeeper::question() const {
  const std::lock_guard lock(mutex_);
  return questions_ > answers_ ? std::optional(questions_) : std::nullopt;
}

bool VitalsKeeper::fits_this_rank(const proto::JobGroup& group) const {
  if (group.members.empty()) return true;
  const Ranks members = proto::ranks_in(group.members, limits::world_size);
  return members.back() < options_.world_size &&
         (group.label != "default_pg" || std::ssize(members) == options_.world_size) &&
         (group.calls.empty() || std::ranges::binary_search(members, options_.rank));
}

void VitalsKeeper::answer(std::uint64_t question, proto::JobGroups recorded) {
  const auto fits = [&](const proto::JobGroup& group) { return fits_this_rank(group); };
  if (!options_.trusts_recorders || !std::ranges::all_of(recorded, fits)) recorded.clear();
  {
    const std::lock_guard lock(mutex_);
    answers_ = question;
    recorded_ = std::move(recorded);
  }
  answered_.notify_all();
}

bool VitalsKeeper::await_groups(core::Duration longest) {
  std::unique_lock lock(mutex_);
  return answered_.wait_for(lock, longest, [&] { return answers_ == questions_; });
}

proto::JobGroups VitalsKeeper::groups(core::Time now) const {
  proto::JobGroups groups = reported_.groups(now);
  const std::lock_guard lock(mutex_);
  if (answers_ == questions_) groups.insert(groups.end(), recorded_.begin(), recorded_.end());
  std::ranges::stable_partition(groups, [](const proto::JobGroup& group) {
    return !std::ranges::all_of(group.calls, &proto::JobCall::is_finished);
  });
  groups.resize(std::min(groups.size(), limits::job_groups));
  return groups;
}

}  // namespace gatherd::worker
