#pragma once

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gatherd/row.h"

/// Which of a key's values are current. Every reader decides that here, and gets the same answer
/// whether it takes the rows in the order of the file or of their steps.
namespace gatherd::record {

/// Where a value comes from, as far as that decides between it and others of its key.
struct Origin {
  /// For a row of `reduce`, each of which is a pass of its own, this is `order`.
  std::int64_t pass = 0;
  /// Rises through the file.
  std::int64_t order = 0;
  std::uint32_t attempt = 0;
  bool from_reduce = false;
  bool late = false;
  bool amends = false;
  /// False for `None` and for an error, which leave room for another row's number.
  bool has_value = true;
  /// Guests' steps come in any order, and so do not tell where an attempt has resumed.
  bool only_guests = false;

  /// Whether it counts instead of `other`, which is at the same step.
  [[nodiscard]] bool outranks(const Origin& other) const;
};

/// What a row says of each of its keys. The row must outlive this.
class RowOrigins {
 public:
  RowOrigins(const Row& row, std::int64_t order);

  [[nodiscard]] Origin of(std::string_view key, bool has_value) const;
  /// The last step whose older values the key's value replaces, or -1.
  [[nodiscard]] std::int64_t rewinds_through(std::string_view key) const;

 private:
  using Numbers = std::unordered_map<std::string_view, std::int64_t>;

  Origin origin_;
  Numbers passes_;
  Numbers rewinds_;
};

/// Replaces a key's values in a range of steps: those of earlier attempts if it `resumes`, and else
/// those of earlier passes.
struct Rewind {
  std::int64_t first;
  std::int64_t last;
  Origin by;
  bool resumes = false;

  [[nodiscard]] bool replaces(std::int64_t step, const Origin& origin) const;
  [[nodiscard]] bool includes(const Rewind& other) const;
};

/// The current values of one key, from some step on.
template <class Payload>
class Curve {
 public:
  struct Point {
    std::int64_t step;
    Origin origin;
    Payload payload;
  };

  struct Change {
    /// Whether the point is now on the curve, and whether it has taken others off it.
    bool is_current = false;
    bool displaces = false;
    /// Whether a rewind has replaced it or others.
    bool rewound = false;
  };

  /// Earlier attempts have no values after `older_attempts_end`. A point among the forgotten
  /// ones counts only if it replaces all from there on.
  Change add(Point point, std::int64_t rewinds_through, std::int64_t older_attempts_end) {
    const std::int64_t step = point.step;
    const Origin& origin = point.origin;
    const auto replaces_it = [&](const Rewind& rewind) {
      return rewind.replaces(std::max(step, known_from_), origin);
    };
    const bool is_replaced = std::ranges::any_of(rewinds_, replaces_it);

    const std::size_t size = points_.size();
    const bool is_forgotten = step < known_from_;
    // A value that is itself replaced may have rewound further than what replaces it.
    bool rewinds = step <= older_attempts_end && !origin.only_guests &&
                   apply({step, older_attempts_end, origin, true});
    if (rewinds_through >= 0 && !(is_forgotten && origin.late))
      rewinds |= apply({step, rewinds_through, origin});
    if (origin.from_reduce && (is_forgotten || repeats_a_reduce(point)))
      rewinds |= apply({step, INT64_MAX, origin});
    Change change{.displaces = points_.size() < size || (is_forgotten && rewinds)};
    change.rewound = change.displaces || is_replaced;
    if (is_replaced || (is_forgotten && !rewinds)) return change;
    known_from_ = std::min(known_from_, step);

    const auto place = first_from(step);
    if (place == points_.end() || place->step != step) {
      points_.insert(place, std::move(point));
    } else if (origin.outranks(place->origin)) {
      *place = std::move(point);
      change.displaces = true;
    } else {
      return change;
    }
    change.is_current = true;
    return change;
  }

  void forget_before(std::int64_t step) {
    known_from_ = step;
    points_.erase(points_.begin(), first_from(step));
    std::erase_if(rewinds_, [&](const Rewind& rewind) { return rewind.last < step; });
  }

  /// In the order of their steps.
  [[nodiscard]] const std::vector<Point>& points() const { return points_; }
  [[nodiscard]] bool is_empty() const { return points_.empty() && rewinds_.empty(); }

 private:
  auto first_from(std::int64_t step) {
    if (points_.empty() || points_.back().step < step) return points_.end();
    return std::ranges::lower_bound(points_, step, {}, &Point::step);
  }

  bool repeats_a_reduce(const Point& point) {
    const auto place = first_from(point.step);
    return place != points_.end() && place->step == point.step && place->origin.from_reduce;
  }

  /// False if it is nothing new, as when a second rank tells of the same rewind.
  bool apply(const Rewind& rewind) {
    constexpr std::size_t most_rewinds = 64;
    const auto as_known = [&](Rewind whole) {
      whole.first = std::max(whole.first, known_from_);
      return whole;
    };
    const auto has_it = [&](const Rewind& known) { return known.includes(as_known(rewind)); };
    if (rewind.last < known_from_ || std::ranges::any_of(rewinds_, has_it)) return false;
    std::erase_if(rewinds_, [&](const Rewind& known) { return rewind.includes(as_known(known)); });
    if (rewinds_.size() == most_rewinds) rewinds_.erase(rewinds_.begin());
    rewinds_.push_back(rewind);
    const auto is_replaced = [&](const Point& old) {
      return rewind.replaces(old.step, old.origin);
    };
    points_.erase(std::remove_if(first_from(rewind.first), points_.end(), is_replaced),
                  points_.end());
    return true;
  }

  std::vector<Point> points_;
  std::vector<Rewind> rewinds_;
  std::int64_t known_from_ = 0;
};

}  // namespace gatherd::record
