#include "daemon/view/key_filter.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"

namespace gatherd::cli {

void KeyFilter::add(std::string_view list) {
  for (const std::string_view glob : split_list(list)) globs.emplace_back(glob);
}

bool KeyFilter::passes(std::string_view key) const {
  return globs.empty() || std::ranges::any_of(globs, [&](const std::string& glob) {
           // Most keys differ from a glob at once, and `fnmatch` is slow.
           if (!key.empty() && !glob.empty() && key[0] != glob[0] &&
               std::string_view("*?[\\").find(glob[0]) == std::string_view::npos)
             return false;
           return glob == key || fnmatch(glob.c_str(), std::string(key).c_str(), 0) == 0;
         });
}

KeyChoice KeyFilter::choice() const {
  if (globs.empty()) return {};
  return [this](std::string_view key) { return passes(key); };
}

}  // namespace gatherd::cli
