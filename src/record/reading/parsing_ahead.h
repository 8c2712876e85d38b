#pragma once

#include <functional>
#include <future>

#include "record/reading/line_reader.h"

namespace gatherd::record {

struct ParsedLine {
  Row row;
  std::uint64_t offset;
  std::uint32_t size;
  /// Among the lines that this reading has come by, from 1.
  std::uint64_t number;
};

/// Shows `visit` the reader's rows, while another thread parses the next ones. That thread asks
/// `goes_on` before each line, with the number of lines so far.
inline void parse_ahead(LineReader& reader, const std::function<bool(std::uint64_t)>& goes_on,
                        const std::function<void(ParsedLine&)>& visit) {
  constexpr std::size_t bytes_at_once = 1U << 19U;
  std::uint64_t lines = 0;
  const auto parse_some = [&] {
    std::vector<ParsedLine> some;
    for (std::size_t bytes = 0; bytes < bytes_at_once && goes_on(lines);) {
      const auto line = reader.next();
      if (!line) break;
      ++lines;
      auto row = reader.row_of(*line);
      if (!row) continue;
      bytes += line->size();
      some.push_back({std::move(*row), reader.offset_of(*line),
                      static_cast<std::uint32_t>(line->size()), lines});
    }
    return some;
  };
  for (auto some = parse_some(); !some.empty();) {
    auto next = std::async(std::launch::async | std::launch::deferred, parse_some);
    for (ParsedLine& line : some) visit(line);
    some.clear();
    some = next.get();
  }
}

}  // namespace gatherd::record
