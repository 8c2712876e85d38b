#include "core/calls/passes.h"

#include <algorithm>

#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

constexpr std::size_t most_open_visits = 8;
constexpr std::size_t most_counted_steps = 4096;

/// Equal on ranks that did the same, and never 0.
std::uint32_t try_named(std::uint64_t left, std::uint64_t count, std::uint64_t era) {
  constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
  const std::uint64_t mixed = ((((left * odd) + era) * odd) + count) * odd;
  return static_cast<std::uint32_t>(mixed >> 32U) | 1U;
}

}  // namespace

void Passes::begin_call(std::string_view phase, std::int64_t step) {
  if (key_count_ == limits::keys && keys_until_cleaning_ == 0) forget_keys_of_one_step();
  auto found = phases_.find(phase);
  if (found == phases_.end()) found = phases_.emplace(phase, Phase{}).first;
  phase_ = &found->second;
  keys_.clear();
  std::vector<Visit>& visits = phase_->visits;
  while (!visits.empty() && visits.back().step < step) visits.pop_back();
  if (!visits.empty() && visits.back().step == step) return;
  if (visits.size() == most_open_visits) visits.pop_back();
  visits.push_back({step, ++now_});
}

void Passes::add_key(std::string_view name) {
  if (key_count_ == limits::keys && !phase_->names->contains(name)) {
    keys_until_cleaning_ -= keys_until_cleaning_ > 0 ? 1 : 0;
    return;
  }
  const std::uint32_t number = phase_->names->intern(name);
  if (number == phase_->keys.size()) {
    phase_->keys.emplace_back();
    ++key_count_;
  }
  const Key& key = phase_->keys[number];
  const Visit& visit = phase_->visits.back();
  if (key.logged_at < visit.began || !key.steps.contains(visit.step)) keys_.push_back(number);
}

Passes::Course Passes::course_that_goes_on(std::int64_t step) const {
  Course newest = phase_->visits.back().course;
  const auto consider = [&](const Course& course) {
    const proto::Pass& pass = course.own.pass;
    const bool was_a_detour = pass.is_first_step() && step > std::max(pass.since, pass.left);
    if ((was_a_detour ? course.before : course.own).at <= newest.own.at) return;
    newest = was_a_detour ? Course{course.before} : course;
    if (step > newest.own.pass.since) newest.own.pass.first_step_try = 0;
  };
  bool steps_back = false;
  for (const std::uint32_t number : keys_) {
    const Key& key = phase_->keys[number];
    steps_back = steps_back || step <= key.last_step;
    if (step > key.last_step) consider(key.course);
  }
  // A key that is far from the lead counts steps of its own.
  const Lead& lead = phase_->lead;
  const proto::Pass& pass = lead.course.own.pass;
  const bool is_near = step <= pass.left || step - lead.step <= lead.stride;
  if (step == lead.step || (step > lead.step && is_near && (steps_back || !pass.is_first_step())))
    consider(lead.course);
  return newest;
}

Passes::Begun Passes::begin_pass(std::int64_t step, std::int64_t left, std::int64_t below) {
  Phase& phase = *phase_;
  if (phase.tries.size() == most_counted_steps) {
    phase.tries.clear();
    ++phase.era;
  }
  const auto known = phase.numbers.find(step);
  return {{.since = step,
           .number = 1 + (known != phase.numbers.end() ? known->second : phase.least_number),
           .first_step_try = try_named(left, ++phase.tries[{step, left}], phase.era),
           .left = left,
           .below = below},
          ++now_};
}

void Passes::count(const proto::Pass& pass) {
  Phase& phase = *phase_;
  if (phase.numbers.size() == most_counted_steps && !phase.numbers.contains(pass.since)) {
    for (const auto& [step, number] : std::exchange(phase.numbers, {}))
      phase.least_number = std::max(phase.least_number, number);
  }
  std::uint32_t& number = phase.numbers.try_emplace(pass.since, phase.least_number).first->second;
  if (number >= pass.number) return;
  number = pass.number;
  phase.tries.erase(phase.tries.lower_bound({pass.since, INT64_MIN}),
                    phase.tries.upper_bound({pass.since, INT64_MAX}));
}

proto::Pass Passes::end_call(bool commit) {
  constexpr std::size_t all_stretches = 1U << 18U;
  Phase& phase = *phase_;
  const std::int64_t step = phase.visits.back().step;
  Course course = course_that_goes_on(step);
  Begun before = course.own.pass.is_first_step() ? course.before : course.own;
  std::int64_t left = -1;
  std::int64_t below = -1;
  bool begins_a_pass = false;
  bool repeats = false;
  bool had_the_lead = false;
  for (const std::uint32_t number : keys_) {
    const Key& key = phase.keys[number];
    const auto& [own, own_before] = key.course;
    if (const Begun& settled = own.pass.is_first_step() ? own_before : own; settled.at > before.at)
      before = settled;
    had_the_lead = had_the_lead || own.at == phase.lead.course.own.at;
    repeats = repeats || key.steps.contains(step);
    if (step > key.last_step) continue;
    left = std::max({left, key.last_step, own.pass.is_first_step() ? own.pass.left : -1});
    below = std::max(below, key.steps.last_before(step));
    begins_a_pass = begins_a_pass || key.logged_at >= course.own.at;
  }
  if (begins_a_pass) course.own = begin_pass(step, left, below);
  proto::Pass& pass = course.own.pass;
  if (pass.is_first_step()) course.before = before;
  if (pass.number > 0) {
    pass.left = std::max(pass.left, left);
    if (!pass.is_first_step()) count(pass);
    if (repeats && pass.repeats_from < 0) {
      pass.repeats_from = step;
      std::erase_if(phase.visits,
                    [&](const Visit& open) { return open.step > step && open.step <= pass.left; });
      // An evaluation in another phase may come to its last step again, and must not add to it.
      for (auto& [name, other] : phases_) {
        std::erase_if(other.visits, [&](const Visit& open) {
          return &other != &phase && open.began < course.own.at &&
                 open.step >= std::max<std::int64_t>(step, 1) && open.step <= pass.left;
        });
      }
    }
  }
  if (Lead& lead = phase.lead; pass.number > 0 || had_the_lead) {
    if (course.own.at != lead.course.own.at) lead = {.step = step};
    lead = {course, step, step > lead.step ? step - lead.step : lead.stride};
  }
  const std::size_t most_stretches =
      std::clamp<std::size_t>(all_stretches / (key_count_ + 1), 8, 4096);
  for (const std::uint32_t number : keys_) {
    Key& key = phase.keys[number];
    key.steps.insert(step, most_stretches);
    key.last_step = step;
    key.logged_at = now_;
    key.course = course;
  }
  phase.visits.back().course = course;
  if (commit) phase.visits.pop_back();
  return pass;
}

// Names that change at every step must not crowd out those of real curves.
void Passes::forget_keys_of_one_step() {
  key_count_ = 0;
  for (auto& [name, phase] : phases_) {
    const auto names = std::exchange(phase.names, std::make_unique<NameIndex>());
    std::vector<Key> keys = std::exchange(phase.keys, {});
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys[i].steps.lowest() == keys[i].steps.highest() &&
          keys[i].course.own.pass.since != keys[i].last_step)
        continue;
      phase.names->intern(names->names()[i]);
      phase.keys.push_back(std::move(keys[i]));
    }
    key_count_ += phase.keys.size();
  }
  keys_until_cleaning_ = key_count_;
}

void Passes::write(proto::Writer& out) const {
  out.put<Moment>(now_);
  out.put<std::uint64_t>(keys_until_cleaning_);
  out.count(phases_.size());
  for (const auto& [name, phase] : phases_) {
    out.text(name);
    out.put<Lead>(phase.lead);
    out.put<std::uint32_t>(phase.least_number);
    out.put<std::uint32_t>(phase.era);
    out.count(phase.visits.size());
    for (const Visit& visit : phase.visits) out.put<Visit>(visit);
    out.count(phase.numbers.size());
    for (const auto& [step, number] : phase.numbers) {
      out.put<std::int64_t>(step);
      out.put<std::uint32_t>(number);
    }
    out.count(phase.tries.size());
    for (const auto& [steps, tries] : phase.tries) {
      out.put<std::int64_t>(steps.first);
      out.put<std::int64_t>(steps.second);
      out.put<std::uint32_t>(tries);
    }
    out.count(phase.keys.size());
    for (std::size_t i = 0; i < phase.keys.size(); ++i) {
      const Key& key = phase.keys[i];
      out.text(phase.names->names()[i]);
      key.steps.write(out);
      out.put<std::int64_t>(key.last_step);
      out.put<Moment>(key.logged_at);
      out.put<bool>(key.course.own.at != 0);
      if (key.course.own.at != 0) out.put<Course>(key.course);
    }
  }
}

Passes Passes::read(proto::Reader& in) {
  Passes passes;
  passes.now_ = in.get<Moment>();
  passes.keys_until_cleaning_ = in.get<std::uint64_t>();
  for (std::size_t phases = in.count(1, limits::phases); phases > 0; --phases) {
    Phase& phase = passes.phases_[std::string(in.text(limits::name_bytes))];
    phase.lead = in.get<Lead>();
    if (phase.lead.step < 0) throw Malformed("a step is negative");
    phase.least_number = in.get<std::uint32_t>();
    phase.era = in.get<std::uint32_t>();
    phase.visits.resize(in.count(sizeof(Visit), most_open_visits));
    for (Visit& visit : phase.visits) visit = in.get<Visit>();
    for (std::size_t left = in.count(12, most_counted_steps); left > 0; --left)
      phase.numbers.insert({in.get<std::int64_t>(), in.get<std::uint32_t>()});
    for (std::size_t left = in.count(20, most_counted_steps); left > 0; --left)
      phase.tries.insert(
          {{in.get<std::int64_t>(), in.get<std::int64_t>()}, in.get<std::uint32_t>()});
    for (std::size_t left = in.count(1, limits::keys - passes.key_count_); left > 0; --left) {
      if (phase.names->intern(in.text(limits::name_bytes)) != phase.keys.size())
        throw Malformed("a key comes twice");
      phase.keys.push_back({StepSet::read(in), in.get<std::int64_t>(), in.get<Moment>(),
                            in.flag() ? in.get<Course>() : Course{}});
      ++passes.key_count_;
    }
  }
  return passes;
}

}  // namespace gatherd::core
