#include "daemon/view/key_filter.h"

#include <fnmatch.h>

#include <algorithm>

#include "proto/text.h"

namespace gatherd::cli {

void KeyFilter::add(std::string_view list) {
  for (const std::string_view glob : split_list(list)) globs.emplace_back(glob);
}

bool KeyFilter::passes(const std::string& key) const {
  return globs.empty() || std::ranges::any_of(globs, [&](const std::string& glob) {
           return glob == key || fnmatch(glob.c_str(), key.c_str(), 0) == 0;
         });
}

bool KeyFilter::narrow(Value& row) const {
  if (globs.empty()) return true;
  Dict narrowed;
  bool has_key = false;
  for (const auto& [field, content] : row.as<Dict>()) {
    if (field == "group" || !content.is<Dict>()) {
      narrowed.append(field, content);
      continue;
    }
    Dict kept;
    for (const auto& [key, value] : content.as<Dict>()) {
      if (passes(key.as<std::string>())) kept.append(key, value);
    }
    has_key = has_key || !kept.empty();
    if (field == "metrics" || !kept.empty()) narrowed.append(field, std::move(kept));
  }
  row = std::move(narrowed);
  return has_key;
}

}  // namespace gatherd::cli
