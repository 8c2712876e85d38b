#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gatherd::core {

/// Numbers names in the order of their first use, and keeps a copy of each. Names mostly come in
/// the same order again, so the successor of the last one is tried before any hashing.
class NameIndex {
 public:
  /// A new name gets the number `size()`.
  std::uint32_t intern(std::string_view name) {
    const std::size_t guess = next_ < names_.size() ? next_ : 0;
    const std::uint32_t number = guess < names_.size() && names_[guess] == name
                                     ? static_cast<std::uint32_t>(guess)
                                     : find_or_add(name);
    next_ = number + 1;
    return number;
  }

  [[nodiscard]] std::optional<std::uint32_t> find(std::string_view name) const {
    const auto found = numbers_.find(name);
    return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
  }
  [[nodiscard]] bool contains(std::string_view name) const { return numbers_.contains(name); }
  [[nodiscard]] const std::vector<std::string_view>& names() const { return names_; }
  [[nodiscard]] std::size_t size() const { return names_.size(); }

 private:
  /// Given `std::hash` itself, libstdc++ compares a name with every entry of a small table.
  struct Hash : std::hash<std::string_view> {
    std::size_t operator()(std::string_view name) const { return hash::operator()(name); }
  };

  std::uint32_t find_or_add(std::string_view name) {
    if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
    auto* copy = static_cast<char*>(arena_.allocate(name.size() + 1, 1));
    name.copy(copy, name.size());
    const auto number = static_cast<std::uint32_t>(names_.size());
    numbers_.emplace(names_.emplace_back(copy, name.size()), number);
    return number;
  }

  std::pmr::monotonic_buffer_resource arena_{4096};
  std::pmr::unordered_map<std::string_view, std::uint32_t, Hash> numbers_{32, &arena_};
  std::vector<std::string_view> names_;
  std::size_t next_ = 0;
};

}  // namespace gatherd::core
