#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/name_index.h"

namespace gatherd::core {

/// The settings that single keys out.
struct KeyGlobs {
  std::vector<std::string> per_rank{};
  std::vector<std::string> headline{};
};

/// Which of the globs a key matches. It remembers, as matching costs more than folding a value.
class KeyRules {
 public:
  struct Traits {
    bool per_rank = false;
    bool headline = false;
  };

  explicit KeyRules(KeyGlobs globs = {}) : globs_(std::move(globs)) {}

  Traits of(std::string_view key);

 private:
  KeyGlobs globs_;
  std::unique_ptr<NameIndex> keys_;
  std::vector<Traits> traits_;
};

}  // namespace gatherd::core
