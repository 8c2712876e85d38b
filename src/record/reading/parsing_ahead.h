#pragma once

#include <functional>

#include "record/reading/line_reader.h"

namespace gatherd::record {

struct LinePlace {
  std::uint64_t offset;
  std::uint32_t size;
  /// Among the lines that this reading has come by, from 1.
  std::uint64_t number;
  /// Among all lines of the file, blank ones too.
  std::uint64_t number_in_file;
};

/// Shows `visit` the lines that are rows, in their order. Two threads take turns: one parses the
/// next lines while the other visits those that it has parsed, so no row changes its core. They ask
/// `goes_on` before each line, with the number of lines so far.
void parse_ahead(LineReader& reader, const std::function<bool(std::uint64_t)>& goes_on,
                 const std::function<void(Row&, const LinePlace&)>& visit);

}  // namespace gatherd::record
