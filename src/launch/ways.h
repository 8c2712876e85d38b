#pragma once

#include <algorithm>
#include <vector>

#include "launch/chief_search.h"
#include "proto/wire_limits.h"

namespace gatherd::launch {

/// The address that was given and, if a relay was there, the addresses above it. When one fails,
/// the next has its turn.
class Ways {
 public:
  explicit Ways(transport::Address given) : addresses_{std::move(given)} {}

  Search search(ChiefSearch& search, const std::optional<Setback>& setback) {
    if (setback) move_on(*setback);
    Search found = search.at_address(addresses_[turn_]);
    found.is_relay = addresses_.size() > 1;
    return found;
  }

  [[nodiscard]] const transport::Address& given() const { return addresses_.front(); }

 private:
  void move_on(const Setback& setback) {
    learn(setback.upstream);
    for (const std::string& address : setback.further) learn(address);
    turn_ = (turn_ + 1) % addresses_.size();
  }

  void learn(const std::string& text) {
    if (text.empty() || addresses_.size() > limits::addresses_above) return;
    transport::Address above = chief_address(text);
    if (std::ranges::count(addresses_, above) == 0) addresses_.push_back(std::move(above));
  }

  std::vector<transport::Address> addresses_;
  std::size_t turn_ = 0;
};

}  // namespace gatherd::launch
