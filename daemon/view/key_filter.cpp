#include "daemon/view/key_filter.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/row_format.h"
#include "base/text.h"

namespace gatherd::cli {

void KeyFilter::add(std::string_view list) {
  for (const std::string_view glob : split_list(list)) globs.emplace_back(glob);
}

bool KeyFilter::passes(const std::string& key) const {
  return globs.empty() || std::ranges::any_of(globs, [&](const std::string& glob) {
           return glob == key || fnmatch(glob.c_str(), key.c_str(), 0) == 0;
         });
}

bool KeyFilter::narrow(Row& row) const {
  if (globs.empty()) return true;
  bool has_key = false;
  for (const auto& [name, field] : keyed_fields) {
    Dict kept;
    for (const auto& [key, value] : row.*field) {
      if (passes(key.as<std::string>())) kept.append(key, value);
    }
    has_key = has_key || !kept.empty();
    row.*field = std::move(kept);
  }
  return has_key;
}

}  // namespace gatherd::cli
