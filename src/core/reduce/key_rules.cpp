#include "core/reduce/key_rules.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/reduce/owners.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

bool matches_any(const std::vector<std::string>& globs, const std::string& key) {
  return std::ranges::any_of(
      globs, [&](const std::string& glob) { return fnmatch(glob.c_str(), key.c_str(), 0) == 0; });
}

}  // namespace

KeyRules::Traits KeyRules::of(std::string_view key) {
  if (globs_.per_rank.empty() && globs_.headline.empty()) return {};
  if (!keys_ || traits_.size() > limits::keys) {
    keys_ = std::make_unique<NameIndex>();
    traits_.clear();
  }
  const std::uint32_t number = keys_->intern(key);
  if (number == traits_.size()) {
    const std::string text(without_owner(key));
    traits_.push_back({matches_any(globs_.per_rank, text), matches_any(globs_.headline, text)});
  }
  return traits_[number];
}

}  // namespace gatherd::core
