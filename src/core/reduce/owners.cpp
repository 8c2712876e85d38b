#include "core/reduce/owners.h"

#include <fmt/format.h>

#include "core/reduce/checksum.h"

namespace gatherd::core {

bool OpenOwners::add_if_checksum(std::string_view key, const proto::Partial& partial) {
  if (!key.starts_with(owner_mark)) return false;
  if (const auto* checksum = std::get_if<Checksum>(&partial.state))
    fold(checksums_[std::string(key)], *checksum);
  return true;
}

std::string OpenOwners::settled(std::string_view key) const {
  const std::string_view name = without_owner(key);
  const auto known = checksums_.find(key.substr(name.size()));
  const Checksum checksum = known != checksums_.end() ? known->second : Checksum{};
  return fmt::format("{}{}={:x}.{:x}.{:x}", name, owner_mark, checksum.bytes, checksum.of_low_words,
                     checksum.of_high_words);
}

std::string name_beside_other_owners(std::string_view key, Rank lowest_holder) {
  std::string name(without_owner(key));
  return name.insert(name.find('/') + 1, fmt::format("rank{}/", lowest_holder));
}

}  // namespace gatherd::core
