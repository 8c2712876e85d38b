#include "daemon/view/labels.h"

#include <algorithm>
#include <set>

#include "daemon/view/terminal.h"

namespace gatherd::cli {
namespace {

using Words = std::set<std::string, std::less<>>;

/// Each run of letters, and each character between those. Bytes beyond ASCII count as letters.
std::vector<std::string_view> pieces_of(std::string_view name) {
  const auto is_letter = [](unsigned char c) { return c >= 0x80 || std::isalpha(c) != 0; };
  std::vector<std::string_view> pieces;
  while (!name.empty()) {
    const auto letters = std::ranges::find_if_not(name, is_letter) - name.begin();
    pieces.push_back(name.substr(0, std::max<std::size_t>(static_cast<std::size_t>(letters), 1)));
    name.remove_prefix(pieces.back().size());
  }
  return pieces;
}

/// The shortest start that no other word has.
std::string_view abbreviated(std::string_view word, const Words& words) {
  const auto in_common = [&](std::string_view other) {
    return static_cast<std::size_t>(std::ranges::mismatch(word, other).in1 - word.begin());
  };
  const auto own = words.find(word);
  std::size_t size = 1;
  if (own != words.begin()) size = std::max(size, in_common(*std::prev(own)) + 1);
  if (std::next(own) != words.end()) size = std::max(size, in_common(*std::next(own)) + 1);
  const auto is_within_a_character = [](unsigned char c) { return (c & 0xC0U) == 0x80U; };
  while (size < word.size() && is_within_a_character(word[size])) ++size;
  return word.substr(0, size);
}

}  // namespace

std::vector<std::string> short_labels(std::vector<std::string> names, std::size_t width) {
  const auto fits = [&](const std::string& name) { return width_of(name) <= width; };
  if (std::ranges::all_of(names, fits)) return names;
  Words words;
  for (const std::string& name : names) {
    for (const std::string_view piece : pieces_of(name)) words.emplace(piece);
  }
  for (std::string& name : names) {
    std::size_t needed = width_of(name);
    std::string label;
    for (const std::string_view piece : pieces_of(name)) {
      const bool is_last = piece.data() + piece.size() == name.data() + name.size();
      const std::string_view kept = needed > width && !is_last ? abbreviated(piece, words) : piece;
      needed -= width_of(piece) - width_of(kept);
      label += kept;
    }
    name = std::move(label);
  }
  return names;
}

}  // namespace gatherd::cli
