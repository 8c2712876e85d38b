#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "gatherd/error.h"
#include "proto/partial.h"

/// Keeps apart the keys of `watch` that have one name in different models, as pipeline stages may.
///
/// Such a key travels with its *owner* after its name: `owner_mark`, and a text that is equal on
/// the ranks that hold the same model. An owner that begins with '?' is open. Each rank then first
/// reports the checksum of its model under that owner alone, and equal checksums are one owner.
namespace gatherd::core {

inline constexpr std::string_view owner_mark = "\x1f\x1e";

inline std::string_view without_owner(std::string_view key) {
  return key.substr(0, key.find(owner_mark));
}

inline bool has_open_owner(std::string_view key) {
  return key.substr(without_owner(key).size()).starts_with("\x1f\x1e?");
}

/// The checksums that one rank has reported for its open owners.
class OpenOwners {
 public:
  void clear() { checksums_.clear(); }
  /// False if the key is not one of a checksum.
  bool add_if_checksum(std::string_view key, const proto::Partial& partial);
  /// The key with an owner that says which model it is of.
  [[nodiscard]] std::string settled(std::string_view key) const;

 private:
  std::map<std::string, proto::Checksum, std::less<>> checksums_;
};

/// The key as a row has it if several owners report it: "weight/x" becomes "weight/rank2/x".
std::string name_beside_other_owners(std::string_view key, Rank lowest_holder);

}  // namespace gatherd::core
