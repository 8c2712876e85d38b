#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace gatherd::core {

/// The groups, none of them empty, by their size and then by their first member.
template <class Likeness, class Member>
std::vector<std::vector<Member>> rarest_first(std::map<Likeness, std::vector<Member>> by_likeness) {
  std::vector<std::vector<Member>> groups;
  groups.reserve(by_likeness.size());
  for (auto& [likeness, alike] : by_likeness) groups.push_back(std::move(alike));
  std::ranges::sort(groups, {},
                    [](const auto& alike) { return std::pair(alike.size(), alike[0]); });
  return groups;
}

}  // namespace gatherd::core
