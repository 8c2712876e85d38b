#include "worker/vitals/sampler.h"

#include <ctime>
#include <random>

#include "os/host_gauge.h"
#include "os/memory.h"
#include "os/per_process.h"
#include "worker/vitals/errands.h"

namespace gatherd::worker {
namespace {

using namespace std::chrono_literals;
using Keepers = std::vector<std::shared_ptr<VitalsKeeper>>;

struct Sampled {
  std::mutex mutex;
  std::condition_variable changed;
  Keepers keepers;
  bool has_thread = false;
  bool is_wanted = false;
};

core::Duration own_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Only one errand at a time uses it.
class MachineGauges {
 public:
  void answer(const Keepers& keepers) {
    std::optional<GpuGauge::Health> health;
    for (const auto& keeper : keepers) {
      const auto question = keeper->take_machine_question();
      if (!question) continue;
      if (!host_) host_.emplace(seconds());
      if (!health) health = gpu_.check(keeper->assignment());
      keeper->note_gpu(os::now(), *health);
      if (!question->request) continue;
      keeper->answer_with_figures(gpu_.figures(), question->request->with_host
                                                      ? host_->read(seconds(), question->dir)
                                                      : std::vector<double>());
    }
  }

 private:
  static double seconds() { return core::Seconds(os::now().time_since_epoch()).count(); }

  std::optional<os::HostGauge> host_;
  GpuGauge gpu_;
};

class Sampler {
 public:
  void run(Sampled& all) {
    std::unique_lock lock(all.mutex);
    while (!all.keepers.empty()) {
      Keepers keepers = all.keepers;
      all.is_wanted = false;
      lock.unlock();
      try {
        if (os::now() >= next_sample_) sample(keepers);
        answer(keepers);
      } catch (const std::exception&) {
        // Short of memory. Vitals are never worth the process.
        next_sample_ = os::now() + 1s;
      }
      keepers.clear();
      lock.lock();
      all.changed.wait_until(lock, next_sample_, [&] { return all.is_wanted; });
    }
    all.has_thread = false;
  }

 private:
  void sample(const Keepers& keepers) {
    const core::Time now = os::now();
    // More ranks than these in one process are no trainers.
    const Keepers trainers(keepers.begin(),
                           keepers.begin() + std::min<std::ptrdiff_t>(std::ssize(keepers), 16));
    if (now >= next_count_) {
      next_count_ = now + 425ms;
      const os::Family::Usage family = family_.read(trainers[0]->training_thread());
      childrens_memory_ = family.childrens_memory;
      for (const auto& keeper : trainers) keeper->note_effort(now, family);
      watch_machine(keepers);
    }
    const core::Duration cpu_before = own_cpu_time();
    std::vector<std::optional<std::int64_t>> steps;
    for (const auto& keeper : keepers) steps.push_back(keeper->step());
    // A recorder reads its settings when it is first asked, and by the first step a job has set
    // them.
    // A rank that never logs, such as an early stage of a pipeline, begins when it is asked.
    const bool has_begun =
        has_begun_ || std::ranges::any_of(steps, [](auto step) { return step.has_value(); });
    // Finding the recorder late would look like progress, and so put off a hang's finding.
    if (std::exchange(has_begun_, has_begun) != has_begun || now >= next_look_) {
      next_look_ = now + 1s;
      memory_ = gauge_.read();
      if (has_begun) recorders_.look_up();
    }
    memory_.resident = os::resident_memory() + childrens_memory_;
    const Motion motion = has_begun ? recorders_.motion() : Motion();
    for (std::size_t i = 0; i < keepers.size(); ++i) {
      keepers[i]->note_sample(now, steps[i], motion);
      keepers[i]->note_memory(memory_);
      keepers[i]->note_trouble(recorders_.trouble());
    }
    glances_.start([trainers] {
      for (const auto& keeper : trainers) keeper->glance();
    });
    // A recorder's answer grows with the job. The jitter keeps samples from locking onto the steps.
    usual_cost_ += (own_cpu_time() - cpu_before - usual_cost_) / 16;
    const core::Duration rest = std::max<core::Duration>(150ms, 1500 * usual_cost_);
    next_sample_ = now + (rest * std::uniform_int_distribution(500, 1500)(random_) / 1000);
  }

  void watch_machine(const Keepers& keepers) {
    machine_.start([gauges = gauges_, keepers] { gauges->answer(keepers); });
  }

  void answer(const Keepers& keepers) {
    std::vector<std::pair<VitalsKeeper*, std::uint64_t>> asking;
    for (const auto& keeper : keepers) {
      if (const auto question = keeper->question()) asking.emplace_back(keeper.get(), *question);
    }
    if (asking.empty()) return;
    // A rank that is about to leave may do so for an error of its GPU.
    watch_machine(keepers);
    recorders_.look_up();
    has_begun_ = true;
    const Motion motion = recorders_.motion(true);
    const proto::JobGroups groups = recorders_.groups();
    memory_.resident = os::resident_memory() + childrens_memory_;
    machine_.await(100ms);
    for (const auto& [keeper, question] : asking) {
      keeper->note_sample(os::now(), std::nullopt, motion);
      keeper->note_memory(memory_);
      keeper->note_trouble(recorders_.trouble());
      keeper->answer(question, groups);
    }
  }

  FlightRecorders recorders_;
  os::MemoryGauge gauge_;
  proto::Memory memory_;
  core::Time next_sample_;
  core::Time next_look_;
  core::Time next_count_;
  os::Family family_;
  std::uint64_t childrens_memory_ = 0;
  Errands glances_{"gatherd-glance"};
  Errands machine_{"gatherd-machine"};
  std::shared_ptr<MachineGauges> gauges_ = std::make_shared<MachineGauges>();
  bool has_begun_ = false;
  core::Duration usual_cost_{};
  std::minstd_rand random_{static_cast<std::uint32_t>(os::now().time_since_epoch().count())};
};

}  // namespace

void begin_sampling(const std::shared_ptr<VitalsKeeper>& keeper) {
  auto& all = os::per_process<Sampled>();
  const std::lock_guard lock(all.mutex);
  if (!all.has_thread) os::start_thread("gatherd-vitals", [&all] { Sampler().run(all); }).detach();
  all.has_thread = true;
  all.keepers.push_back(keeper);
}

void end_sampling(const VitalsKeeper& keeper) {
  auto& all = os::per_process<Sampled>();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.keepers, [&](const auto& known) { return known.get() == &keeper; });
  if (!all.keepers.empty()) return;
  all.is_wanted = true;
  all.changed.notify_one();
}

void wake_sampler() {
  auto& all = os::per_process<Sampled>();
  const std::lock_guard lock(all.mutex);
  all.is_wanted = true;
  all.changed.notify_one();
}

}  // namespace gatherd::worker
