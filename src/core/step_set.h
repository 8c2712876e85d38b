#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "proto/reader.h"
#include "proto/writer.h"

namespace gatherd::core {

/// A set of steps, kept as evenly spaced stretches, so that a regular job needs only one.
class StepSet {
 public:
  struct Stretch {
    std::int64_t first;
    std::int64_t last;
    std::int64_t stride = 1;
  };

  StepSet() = default;
  /// They must be in rising order, and not overlap.
  explicit StepSet(std::vector<Stretch> stretches) : stretches_(std::move(stretches)) {}

  /// Beyond `most_stretches`, the lower half becomes one, which may hold steps that never came.
  void insert(std::int64_t step, std::size_t most_stretches) {
    if (!stretches_.empty() && step - stretches_.back().last == stretches_.back().stride) {
      stretches_.back().last = step;
    } else {
      insert_anywhere(step);
      if (stretches_.size() > most_stretches) coarsen();
    }
  }
  /// Of the steps of `others` that are not above all of its own, it takes only `most_below`.
  void insert_all(const StepSet& others, std::size_t most_stretches, int most_below);
  void erase(std::int64_t first, std::int64_t last);

  [[nodiscard]] bool contains(std::int64_t step) const;
  [[nodiscard]] std::optional<std::int64_t> first_from(std::int64_t step) const;
  [[nodiscard]] std::optional<std::int64_t> first_after(std::int64_t step) const {
    return step < highest() ? first_from(step + 1) : std::nullopt;
  }
  /// These are -1 if there is none.
  [[nodiscard]] std::int64_t lowest() const {
    return stretches_.empty() ? -1 : stretches_.front().first;
  }
  [[nodiscard]] std::int64_t highest() const {
    return stretches_.empty() ? -1 : stretches_.back().last;
  }
  [[nodiscard]] const std::vector<Stretch>& stretches() const { return stretches_; }

  void write(proto::Writer& out) const;
  /// Throws `Malformed`.
  static StepSet read(proto::Reader& in);

 private:
  void insert_anywhere(std::int64_t step);
  void coarsen();

  std::vector<Stretch> stretches_;
};

}  // namespace gatherd::core
