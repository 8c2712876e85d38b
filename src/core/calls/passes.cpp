#include "core/calls/passes.h"

#include <algorithm>

#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

constexpr std::size_t most_open_visits = 8;
constexpr std::size_t most_counted_steps = 4096;
/// A single step that is so many strides ahead of the others is a stray one.
constexpr std::int64_t strides_to_a_stray = 100;

}  // namespace

bool Passes::Key::steps_back_at(std::int64_t step) const {
  return step <= last_step &&
         ((last_step - step) / strides_to_a_stray < stride || steps.first_from(step) != last_step);
}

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

Passes::Course Passes::course_of_call(std::int64_t step) const {
  Course newest = phase_->visits.back().course;
  const auto consider = [&](const Course& course) {
    const proto::Pass& pass = course.own.pass;
    const bool was_a_detour = pass.is_first_step() && step > std::max(pass.since, pass.left);
    if ((was_a_detour ? course.before : course.own).at <= newest.own.at) return;
    newest = was_a_detour ? Course{course.before} : course;
  };
  bool steps_back = false;
  for (const std::uint32_t number : keys_) {
    const Key& key = phase_->keys[number];
    steps_back = steps_back || key.steps_back_at(step);
    if (!key.steps_back_at(step)) consider(key.course);
  }
  // A key that is far from the lead counts steps of its own.
  const Lead& lead = phase_->lead;
  const proto::Pass& pass = lead.course.own.pass;
  const bool is_near = step <= pass.left || step - lead.step <= lead.stride;
  if (step == lead.step || (step > lead.step && is_near && (steps_back || !pass.is_first_step())))
    consider(lead.course);
  return newest;
}

std::uint32_t Passes::number_for(const proto::Pass& pass) {
  Phase& phase = *phase_;
  if (phase.goings_on.size() == most_counted_steps && !phase.goings_on.contains(pass.since)) {
    for (const auto& [step, last] : std::exchange(phase.goings_on, {}))
      phase.least_number = std::max(phase.least_number, last.number);
  }
  GoingOn& last =
      phase.goings_on.try_emplace(pass.since, GoingOn{.number = phase.least_number}).first->second;
  if (last.serial != pass.serial) last = {pass.serial, last.number + 1};
  return last.number;
}

void Passes::close_visits(std::int64_t step, std::int64_t last, Moment pass_began) {
  for (auto& [name, phase] : phases_) {
    std::erase_if(phase.visits, [&](const Visit& open) {
      if (open.step > last) return false;
      if (&phase == phase_) return open.step > step;
      // An evaluation in another phase may come to its last step again, and must not add to it.
      return open.began < pass_began && open.step >= std::max<std::int64_t>(step, 1);
    });
  }
}

proto::Pass Passes::end_call(bool commit) {
  constexpr std::size_t all_stretches = 1U << 18U;
  Phase& phase = *phase_;
  const std::int64_t step = phase.visits.back().step;
  Course course = course_of_call(step);
  proto::Pass& pass = course.own.pass;
  if (pass.is_first_step() && step > pass.since) pass.number = number_for(pass);
  Begun before = pass.is_first_step() ? course.before : course.own;
  std::int64_t left = -1;
  std::uint32_t stride = UINT32_MAX;
  bool begins_a_pass = false;
  // How far the keys that repeat this step had come.
  std::int64_t old_end = -1;
  bool had_the_lead = false;
  for (const std::uint32_t number : keys_) {
    const Key& key = phase.keys[number];
    const auto& [own, own_before] = key.course;
    if (const Begun& settled = own.pass.is_first_step() ? own_before : own; settled.at > before.at)
      before = settled;
    had_the_lead = had_the_lead || own.at == phase.lead.course.own.at;
    if (key.steps.contains(step)) old_end = std::max(old_end, key.steps.highest());
    if (!key.steps_back_at(step)) continue;
    left = std::max({left, key.last_step, own.pass.is_first_step() ? own.pass.left : -1});
    stride = std::min(stride, key.stride);
    begins_a_pass = begins_a_pass || key.logged_at >= course.own.at;
  }
  if (begins_a_pass || (old_end >= 0 && pass.serial == 0)) {
    phase.serial = std::max(phase.serial + 1, 1U);
    course.own = {{.since = step,
                   .serial = phase.serial,
                   .parent = before.pass.serial,
                   .stride = stride == UINT32_MAX ? 1 : stride},
                  ++now_};
  }
  if (pass.is_first_step()) course.before = before;
  if (pass.serial != 0) {
    pass.left = std::max({pass.left, left, pass.since});
    if (old_end >= 0 && pass.repeated < 0)
      close_visits(step, std::max(pass.left, old_end), course.own.at);
    if (old_end >= 0) pass.repeated = step;
  }
  if (Lead& lead = phase.lead; pass.serial != 0 || had_the_lead) {
    if (course.own.at != lead.course.own.at) lead = {.step = step};
    lead = {course, step, step > lead.step ? step - lead.step : lead.stride};
  }
  const std::size_t most_stretches =
      std::clamp<std::size_t>(all_stretches / (key_count_ + 1), 8, 4096);
  for (const std::uint32_t number : keys_) {
    Key& key = phase.keys[number];
    if (pass.goes_over_steps_again() && step <= key.steps.highest())
      key.steps.erase(step, pass.left);
    key.steps.insert(step, most_stretches);
    if (key.last_step >= 0 && step > key.last_step)
      key.stride =
          static_cast<std::uint32_t>(std::min<std::int64_t>(key.stride, step - key.last_step));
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
    out.put<std::uint32_t>(phase.serial);
    out.count(phase.visits.size());
    for (const Visit& visit : phase.visits) out.put<Visit>(visit);
    out.count(phase.goings_on.size());
    for (const auto& [step, going_on] : phase.goings_on) {
      out.put<std::int64_t>(step);
      out.put<GoingOn>(going_on);
    }
    out.count(phase.keys.size());
    for (std::size_t i = 0; i < phase.keys.size(); ++i) {
      const Key& key = phase.keys[i];
      out.text(phase.names->names()[i]);
      key.steps.write(out);
      out.put<std::int64_t>(key.last_step);
      out.put<std::uint32_t>(key.stride);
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
    phase.serial = in.get<std::uint32_t>();
    phase.visits.resize(in.count(sizeof(Visit), most_open_visits));
    for (Visit& visit : phase.visits) visit = in.get<Visit>();
    for (std::size_t left = in.count(16, most_counted_steps); left > 0; --left)
      phase.goings_on.insert({in.get<std::int64_t>(), in.get<GoingOn>()});
    for (std::size_t left = in.count(1, limits::keys - passes.key_count_); left > 0; --left) {
      if (phase.names->intern(in.text(limits::name_bytes)) != phase.keys.size())
        throw Malformed("a key comes twice");
      phase.keys.push_back({StepSet::read(in), in.get<std::int64_t>(), in.get<std::uint32_t>(),
                            in.get<Moment>(), in.flag() ? in.get<Course>() : Course{}});
      ++passes.key_count_;
    }
  }
  return passes;
}

}  // namespace gatherd::core
