#include "core/chief/membership/guest_list.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gatherd::core {

GuestList::Guest& GuestList::admit(Time now, const Peer& peer, const proto::Hello& hello) {
  const auto [known, is_new] = by_incarnation_.try_emplace(hello.incarnation, next_number_);
  if (is_new) {
    const std::string name = hello.guest.value_or("");
    guests_.emplace(
        next_number_,
        Guest{next_number_, hello.incarnation,
              LogStream({.guest = hello.incarnation}, inherited_, changed_),
              fmt::format("{} ({}, pid {})", name.empty() ? "a guest" : "guest " + quote(name),
                          printable(hello.process.host), hello.process.pid)});
    next_number_ = next_number_ < INT32_MAX ? next_number_ + 1 : first_guest + 1;
  }
  Guest& guest = guests_.at(known->second);
  // Otherwise such a batch was meant for the last chief, and those before it will come again.
  if (is_new && has_forgotten_any_) guest.stream.trust_first_batch();
  by_peer_.erase(std::exchange(guest.peer, peer));
  by_peer_[peer] = guest.number;
  guest.last_heard = now;
  guest.rows_seen = {};
  return guest;
}

void GuestList::dismiss(Guest& guest, Marks& marks) {
  constexpr std::size_t most_remembered = 2048;
  by_peer_.erase(std::exchange(guest.peer, {}));
  gone_.push_back(guest.number);
  if (gone_.size() <= most_remembered) return;
  const Guest* oldest = numbered(gone_.front());
  gone_.pop_front();
  if (oldest == nullptr || !oldest->peer.empty()) return;
  has_forgotten_any_ = true;
  oldest->stream.forget(marks);
  by_incarnation_.erase(oldest->incarnation);
  guests_.erase(Rank{oldest->number});
}

GuestList::Guest* GuestList::at(const Peer& peer) {
  const auto found = by_peer_.find(peer);
  return found != by_peer_.end() ? numbered(found->second) : nullptr;
}

GuestList::Guest* GuestList::numbered(Rank number) {
  const auto found = guests_.find(number);
  return found != guests_.end() ? &found->second : nullptr;
}

std::vector<GuestList::Guest*> GuestList::present() {
  std::vector<Guest*> guests;
  guests.reserve(by_peer_.size());
  for (const auto& [peer, number] : by_peer_) guests.push_back(numbered(number));
  return guests;
}

}  // namespace gatherd::core
