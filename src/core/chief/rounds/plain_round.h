#pragma once

#include <vector>

#include "core/chief/rounds/repetition.h"
#include "core/clock.h"
#include "core/reduce/plain_numbers.h"
#include "proto/codec.h"

namespace gatherd::core {

/// The first moments of a `reduce` of plain numbers, on which the members so far agree. Most such
/// rounds are complete before the next tick. Any other is handed on to an `OpenRound`, which alone
/// knows of waiting and failing. It keeps its memory from round to round.
class PlainRound {
 public:
  struct Arrival {
    Time time;
    std::size_t member;
    Repetition repetition;
  };

  explicit PlainRound(std::size_t members) : has_arrived_(members) {}

  /// False, and `own` is untouched, if it is not for this kind of round.
  bool try_to_add(Time now, std::size_t member, Repetition& own, std::uint64_t most_bytes) {
    if (has_arrived_[member] || own.payload.size() * has_arrived_.size() > most_bytes) return false;
    const proto::Contribution& head = own.head->first;
    if (!arrivals_.empty()) {
      const proto::Contribution& first = arrivals_.front().repetition.head->first;
      if (head.keys != first.keys || head.call != first.call) return false;
    }
    if (!is_plain(head.keys, own.payload.view())) return false;
    has_arrived_[member] = true;
    payloads_.push_back(own.payload.view());
    arrivals_.emplace_back(now, member, std::move(own));
    return true;
  }

  [[nodiscard]] bool is_complete() const { return arrivals_.size() == has_arrived_.size(); }
  std::span<Arrival> arrivals() { return arrivals_; }

  /// Empty if the members differ in a reducer.
  Bytes ack_frame(proto::RoundId id) {
    reply_.clear();
    if (!reduce_plain(payloads_, reply_)) return {};
    return proto::encode(
        proto::Ack{.id = id, .size = reply_.size(), .payload = {{}, reply_.view()}});
  }

  void clear() {
    for (const Arrival& arrival : arrivals_) has_arrived_[arrival.member] = false;
    arrivals_.clear();
    payloads_.clear();
  }

 private:
  std::vector<bool> has_arrived_;
  std::vector<Arrival> arrivals_;
  std::vector<std::string_view> payloads_;
  proto::Writer reply_;
};

}  // namespace gatherd::core
