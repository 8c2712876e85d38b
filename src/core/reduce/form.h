#pragma once

#include <compare>

#include "core/reduce/fold.h"

namespace gatherd::core {

/// All of a summable value but its numbers and its shard.
class Form {
 public:
  explicit Form(const Partial& value);

  /// A value of this form, whose numbers mean nothing.
  [[nodiscard]] Partial example() const;
  [[nodiscard]] std::size_t heap_bytes() const {
    return (q_.size() + (extents_ ? extents_->size() : 0)) * sizeof(double);
  }

  // NOLINTNEXTLINE(modernize-use-nullptr): it reads the 0 of the comparison as a pointer.
  friend auto operator<=>(const Form&, const Form&) = default;

 private:
  Reducer reducer_;
  Domain domain_;
  bool has_data_;
  proto::Then then_;
  std::uint8_t omitted_;
  std::uint32_t replicas_;
  proto::Share share_;
  std::vector<double> q_;
  /// For `elementwise`.
  std::optional<std::vector<std::int64_t>> extents_;
};

}  // namespace gatherd::core
