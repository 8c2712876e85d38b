#include "core/chief/rounds/key_set_table.h"

#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

std::size_t memory_of(const proto::KeySet& keys) {
  return keys.encoded().size() + (keys.names().capacity() * sizeof(std::string_view)) + 256;
}

}  // namespace

bool KeySetTable::resolve(Rank from, proto::Contribution& contribution) {
  if (contribution.key_set == 0) return true;
  if (contribution.keys) contribution.keys = intern(std::move(contribution.keys));
  Numbered& slot = by_rank_[from][contribution.key_set % proto::KeySet::slots];
  if (contribution.keys) {
    slot = {contribution.key_set, contribution.keys};
  } else if (slot.number == contribution.key_set) {
    contribution.keys = slot.keys;
  }
  return contribution.keys != nullptr;
}

std::optional<Repetition> KeySetTable::remember(Rank from,
                                                const proto::Contribution& contribution) {
  if (contribution.key_set == 0 || !contribution.may_be_repeated()) return std::nullopt;
  auto head = std::make_shared<Repetition::Head>(contribution, call_and_site(contribution));
  head->first.payload = {};
  by_rank_[from][contribution.key_set % proto::KeySet::slots].head = head;
  return Repetition{std::move(head), contribution.id.round, contribution.payload};
}

std::optional<Repetition> KeySetTable::recall(Rank from, proto::Repeat&& repeat) const {
  const auto slots = by_rank_.find(from);
  if (slots == by_rank_.end()) return std::nullopt;
  const auto& head = slots->second[repeat.key_set % proto::KeySet::slots].head;
  const proto::RoundId first{repeat.id.attempt, repeat.id.group, repeat.first_round};
  if (!head || head->first.key_set != repeat.key_set || head->first.id != first)
    return std::nullopt;
  return Repetition{head, repeat.id.round, std::move(repeat.payload)};
}

proto::SharedKeySet KeySetTable::intern(proto::SharedKeySet keys) {
  if (const auto known = distinct_.find(keys->encoded()); known != distinct_.end())
    return known->second;
  if (bytes_ > (2 * bytes_after_sweep_) + limits::mib) make_room();
  bytes_ += memory_of(*keys);
  distinct_.emplace(keys->encoded(), keys);
  return keys;
}

void KeySetTable::make_room() {
  constexpr std::size_t most_bytes_in_use = 32 * limits::mib;
  std::erase_if(distinct_, [&](const auto& entry) {
    const bool is_unused = entry.second.use_count() == 1;
    if (is_unused) bytes_ -= memory_of(*entry.second);
    return is_unused;
  });
  bytes_after_sweep_ = bytes_;
  if (bytes_ > most_bytes_in_use) *this = {};
}

}  // namespace gatherd::core
