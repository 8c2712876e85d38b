#pragma once

#include <memory>
#include <vector>

#include "gatherd/value.h"
#include "proto/reader.h"

namespace gatherd::proto {

/// The keys of a `reduce`, in their order. A worker sends them once, and then their number.
class KeySet {
 public:
  /// A chief keeps this many for each rank: that of number n in slot n modulo this.
  static constexpr std::size_t slots = 16;

  /// Of names as texts in a row. Throws `Malformed`.
  explicit KeySet(std::string_view encoded);
  KeySet(const KeySet&) = delete;
  KeySet& operator=(const KeySet&) = delete;
  ~KeySet() = default;

  [[nodiscard]] std::string_view encoded() const { return encoded_; }
  [[nodiscard]] const std::vector<std::string_view>& names() const { return names_; }
  /// A key of a distributed tensor, or of an accumulator, may come several times.
  [[nodiscard]] bool are_distinct() const { return are_distinct_; }

 private:
  std::string encoded_;
  std::vector<std::string_view> names_;
  bool are_distinct_ = true;
};

using SharedKeySet = std::shared_ptr<const KeySet>;

/// The short reply to a `reduce`: this byte, and an `f64` for each key of the members' key set.
inline constexpr char reals_tag = 10;

struct NamedReals {
  SharedKeySet keys{};
  Bytes reply{};

  [[nodiscard]] bool fits() const {
    return keys && reply.size() == 1 + (keys->names().size() * sizeof(double)) &&
           reply.view()[0] == reals_tag;
  }
  [[nodiscard]] double operator[](std::size_t index) const {
    return Reader(reply.view().substr(1 + (index * sizeof(double)))).get<double>();
  }
  [[nodiscard]] Dict to_dict() const;
};

}  // namespace gatherd::proto
