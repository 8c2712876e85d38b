#include "gatherd/run_reader.h"

#include "record/reading/line_reader.h"

namespace gatherd {

struct RunReader::State {
  record::LineReader lines;
};

RunReader::RunReader(std::string dir, const ReadOptions& options)
    : state_(std::make_unique<State>(State{record::LineReader(std::move(dir), options.follow)})) {}
RunReader::RunReader(RunReader&& other) noexcept = default;
RunReader& RunReader::operator=(RunReader&& other) noexcept = default;
RunReader::~RunReader() = default;

std::optional<Row> RunReader::next() {
  while (const auto line = state_->lines.next()) {
    if (auto row = state_->lines.row_of(*line)) return row;
  }
  return std::nullopt;
}

bool RunReader::finished() const { return state_->lines.finished(); }

}  // namespace gatherd
