#pragma once

#include <string>

namespace gatherd::record {

/// Leaves one LF for each line break, whether that was LF, CR or both, and moves no byte. The text
/// may come in pieces.
class LineBreaks {
 public:
  void unify(std::string& piece, std::size_t from = 0) {
    if (!follows_return_ && piece.find('\r', from) == std::string::npos) return;
    for (std::size_t at = from; at < piece.size(); ++at) {
      const char letter = piece[at];
      if (letter == '\r') piece[at] = '\n';
      if (letter == '\n' && follows_return_) piece[at] = ' ';
      follows_return_ = letter == '\r';
    }
  }

 private:
  bool follows_return_ = false;
};

}  // namespace gatherd::record
