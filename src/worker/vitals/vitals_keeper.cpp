#include "worker/vitals/vitals_keeper.h"

#include <algorithm>
#include <cmath>

#include "worker/vitals/sampler.h"

namespace gatherd::worker {

proto::Vitals VitalsKeeper::take_vitals(core::Time now) {
  const std::lock_guard lock(mutex_);
  proto::Vitals vitals = vitals_;
  vitals.idle = std::chrono::duration_cast<proto::Milliseconds>(now - last_progress_);
  proto::Samples& samples =
      vitals.samples.emplace(proto::Samples{profile_.effort(now), gpu_.error, gpu_.throttling});
  if (now >= next_report_) {
    profile_.move_time_into(samples);
    next_report_ = now + proto::report_period(options_.world_size);
  }
  return vitals;
}

void VitalsKeeper::hurry_report() {
  const std::lock_guard lock(mutex_);
  next_report_ = {};
}

void VitalsKeeper::glance() {
  Glance seen = options_.glance ? options_.glance() : Glance();
  const OwnCalls calls = options_.log_source ? options_.log_source->own_calls() : OwnCalls();
  const bool has_a_step = step().has_value();
  const std::lock_guard lock(mutex_);
  profile_.note_glance(os::now(), std::move(seen), calls, has_a_step, waits_for_peers_);
}

void VitalsKeeper::note_effort(core::Time now, const os::Family::Usage& family) {
  const Profile::Counters counters{
      thread_.cpu_seconds(), family.childrens_cpu_seconds, thread_.bytes_read_and_written(),
      options_.log_source ? options_.log_source->own_calls().count : 0};
  const std::lock_guard lock(mutex_);
  profile_.note_counters(now, counters, vitals_.is_waiting || waits_for_peers_);
  cpu_ = {now, family.own_cpu_seconds + family.childrens_cpu_seconds};
  if (!cpu_told_) cpu_told_ = cpu_;
}

void VitalsKeeper::ask_of_machine(MachineQuestion question) {
  const std::lock_guard lock(mutex_);
  if (!machine_question_ || question.request) machine_question_ = std::move(question);
}

std::optional<VitalsKeeper::MachineQuestion> VitalsKeeper::take_machine_question() {
  const std::lock_guard lock(mutex_);
  auto question = machine_question_;
  if (machine_question_) machine_question_->request.reset();
  return question;
}

void VitalsKeeper::note_gpu(core::Time now, GpuGauge::Health health) {
  const std::lock_guard lock(mutex_);
  gpu_.throttling = health.throttling;
  if (!health.error.empty()) {
    gpu_.error = std::move(health.error);
    gpu_failed_at_ = now;
    has_news_ = true;
  } else if (std::max(last_progress_, stepped_at_) > gpu_failed_at_ + std::chrono::minutes(1)) {
    // The job has got over it.
    gpu_.error.clear();
  }
}

void VitalsKeeper::answer_with_figures(std::span<const double> gpu, std::vector<double> of_host) {
  const std::lock_guard lock(mutex_);
  double cores = NAN;
  if (const auto before = std::exchange(cpu_told_, cpu_); before && cpu_)
    cores = (cpu_->second - before->second) / core::Seconds(cpu_->first - before->first).count();
  proto::Figures figures{{cores, static_cast<double>(vitals_.memory.resident)}, std::move(of_host)};
  figures.of_rank.insert(figures.of_rank.end(), gpu.begin(), gpu.end());
  figures_ = std::move(figures);
}

std::optional<proto::Figures> VitalsKeeper::take_figures() {
  const std::lock_guard lock(mutex_);
  return std::exchange(figures_, {});
}

void VitalsKeeper::note_sample(core::Time now, std::optional<std::int64_t> step, Motion recorded) {
  Motion motion = reported_.motion();
  motion.is_blocked = motion.is_waiting;
  motion += recorded;
  const std::uint64_t rounds_ended = waits_ended_;
  const bool is_waiting = motion.is_waiting || waits_begun_ > rounds_ended;
  const std::lock_guard lock(mutex_);
  if (std::exchange(vitals_.progress, motion.progress) != motion.progress) last_progress_ = now;
  vitals_.is_waiting = motion.is_waiting;
  // NCCL always seems to have a call under way, so only one that lasts counts as a wait.
  waits_for_peers_ = motion.is_blocked || waits_begun_ > rounds_ended ||
                     (motion.is_waiting && now - last_progress_ >= std::chrono::milliseconds(1500));
  if (!step) return;
  // Each step weighs the same, so a long checkpoint on one rank is one slow step and no more.
  if (proto::Pace& pace = vitals_.pace; std::exchange(pace.last_step, *step) != *step) {
    const std::uint64_t progress = motion.progress + rounds_ended;
    if (step_.samples > 0 && progress != step_.first_progress) {
      ++pace.steps;
      pace.waited += static_cast<double>(step_.waiting) / step_.samples;
    }
    step_ = {.first_progress = progress};
    stepped_at_ = now;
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
