#pragma once

#include <unordered_map>
#include <utility>

#include "proto/codec.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

/// Collects frames into bundles. A frame that many routes share stands once in each.
class Bundler {
 public:
  void add(proto::Route route, const Bytes& frame) {
    const std::uint32_t number = number_of(frame);
    open_.items.push_back({route, number});
  }

  [[nodiscard]] bool empty() const { return open_.items.empty() && sealed_.empty(); }

  std::vector<Bytes> take() {
    seal();
    return std::exchange(sealed_, {});
  }

 private:
  std::uint32_t number_of(const Bytes& frame) {
    const auto is_at = [&](std::size_t number) {
      const Bytes& known = open_.frames[number];
      return known.data() == frame.data() && known.size() == frame.size();
    };
    if (!open_.items.empty() && is_at(open_.items.back().frame)) return open_.items.back().frame;
    // Looking for a small frame costs more than sending it again, but they often come in a row.
    const bool is_small = frame.size() <= 64;
    if (is_small && last_small_ < open_.frames.size() && open_.frames[last_small_] == frame)
      return last_small_;
    if (const auto known = is_small ? numbers_.end() : numbers_.find(frame.data());
        known != numbers_.end() && is_at(known->second))
      return known->second;
    if (bytes_ + frame.size() > 8 * limits::mib) seal();
    const auto number = static_cast<std::uint32_t>(open_.frames.size());
    (is_small ? last_small_ : numbers_[frame.data()]) = number;
    open_.frames.push_back(frame);
    bytes_ += frame.size();
    return number;
  }

  void seal() {
    if (!open_.items.empty()) sealed_.push_back(proto::encode(std::exchange(open_, {})));
    numbers_.clear();
    bytes_ = 0;
  }

  proto::Bundle open_;
  std::unordered_map<const char*, std::uint32_t> numbers_;
  std::uint32_t last_small_ = 0;
  std::size_t bytes_ = 0;
  std::vector<Bytes> sealed_;
};

}  // namespace gatherd::core
