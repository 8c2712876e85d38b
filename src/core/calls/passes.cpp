#include "core/calls/passes.h"

#include <algorithm>

#include "proto/wire_limits.h"

namespace gatherd::core {

void Passes::begin_call(std::string_view phase, std::int64_t step) {
  auto found = phases_.find(phase);
  if (found == phases_.end()) found = phases_.emplace(phase, Phase{}).first;
  phase_ = &found->second;
  std::vector<Visit>& visits = phase_->visits;
  while (!visits.empty() && visits.back().step < step) visits.pop_back();
  if (visits.empty() || visits.back().step != step) {
    if (visits.size() == most_open_visits) visits.pop_back();
    visits.push_back({step, ++ids_});
  }
  visit_ = visits.back();
}

void Passes::end_call(bool commit) {
  if (commit) phase_->visits.pop_back();
}

proto::Pass Passes::note(std::string_view name) {
  Key* key = key_named(name);
  if (key == nullptr) return {};
  const std::int64_t step = visit_.step;
  std::int64_t rewinds_through = -1;
  if (key->visit < visit_.id || !key->steps.contains(step)) {
    if (step <= key->steps.highest()) rewinds_through = go_back(*key);
    if (phase_->rollback.id != 0) follow_rollback(*key);
    key->steps.insert(step, most_stretches_);
    key->before_last = std::exchange(key->last, step);
    key->visit = std::max(key->visit, visit_.id);
  }
  const bool again = step >= key->again_from && step <= key->again_until;
  return {key->pass, again ? key->again_until : -1, rewinds_through};
}

std::int64_t Passes::go_back(Key& key) {
  const std::int64_t step = visit_.step;
  const bool has_step = key.steps.contains(step);
  if (step <= key.last) {
    key.came_from = key.last;
    key.counted = false;
  }
  // Coming back from one stray step is no new pass: the other ranks may not have strayed.
  const bool is_sure = has_step || (step <= key.last && step <= key.before_last);
  if (is_sure && !std::exchange(key.counted, true)) ++key.pass;
  if (!has_step) return -1;

  const std::int64_t through = key.steps.highest();
  key.steps.erase_from(step);
  key.again_from = step;
  key.again_until = std::max(key.came_from, step);
  std::erase_if(phase_->visits,
                [&](const Visit& visit) { return visit.step > step && visit.step <= through; });
  Rollback& rollback = phase_->rollback;
  if (key.rollback == rollback.id || step < rollback.from || key.again_until > rollback.until)
    rollback = {++ids_, step, step, key.again_until, key.pass};
  key.rollback = rollback.id;
  return through;
}

void Passes::follow_rollback(Key& key) {
  Rollback& rollback = phase_->rollback;
  const std::int64_t step = visit_.step;
  if (key.rollback == rollback.id) rollback.at = step;
  // A key that is far from those that went back has steps of its own.
  if (key.pass >= rollback.pass || step < rollback.at ||
      step > std::max(rollback.at, rollback.until))
    return;
  key.pass = rollback.pass;
  key.counted = true;
}

Passes::Key* Passes::key_named(std::string_view name) {
  constexpr std::size_t all_stretches = 1U << 18U;
  if (key_count_ == limits::keys && !phase_->names->contains(name)) {
    if (keys_until_cleaning_-- == 0) forget_keys_of_one_step();
    if (key_count_ == limits::keys) return nullptr;
  }
  const std::uint32_t number = phase_->names->intern(name);
  if (number == phase_->keys.size()) {
    phase_->keys.emplace_back();
    most_stretches_ = std::clamp<std::size_t>(all_stretches / ++key_count_, 8, 4096);
  }
  return &phase_->keys[number];
}

// Names that change at every step must not crowd out those of real curves.
void Passes::forget_keys_of_one_step() {
  key_count_ = 0;
  for (auto& [name, phase] : phases_) {
    const auto names = std::exchange(phase.names, std::make_unique<NameIndex>());
    std::vector<Key> keys = std::exchange(phase.keys, {});
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys[i].before_last < 0 && keys[i].pass == 0) continue;
      phase.names->intern(names->names()[i]);
      phase.keys.push_back(std::move(keys[i]));
    }
    key_count_ += phase.keys.size();
  }
  keys_until_cleaning_ = key_count_;
}

}  // namespace gatherd::core
