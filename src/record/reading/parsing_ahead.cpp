#include "record/reading/parsing_ahead.h"

#include <condition_variable>
#include <future>
#include <mutex>

namespace gatherd::record {
namespace {

/// What one thread reads, parses and visits at a time. It stays in that core's cache.
struct Stretch {
  std::uint64_t turn = 0;
  std::string text;
  std::vector<LinePlace> lines;
  std::vector<std::optional<Row>> rows;
};

class Turns {
 public:
  Turns(LineReader& reader, const std::function<bool(std::uint64_t)>& goes_on,
        const std::function<void(Row&, const LinePlace&)>& visit)
      : reader_(reader), goes_on_(goes_on), visit_(visit) {}

  /// False if there was nothing left.
  bool take(Stretch& own) try {
    if (!read(own)) return false;
    own.rows.clear();
    std::string_view rest = own.text;
    for (const LinePlace& line : own.lines) {
      own.rows.push_back(parse_row(rest.substr(0, line.size)));
      rest.remove_prefix(line.size);
    }
    std::unique_lock lock(visiting_);
    changed_.wait(lock, [&] { return visited_ == own.turn || has_failed_; });
    for (std::size_t i = 0; i < own.rows.size() && !has_failed_; ++i) {
      if (std::optional<Row>& row = own.rows[i]) {
        visit_(*row, own.lines[i]);
      } else {
        if (unreadable++ == 0) first_unreadable = own.lines[i].number_in_file;
        last_unreadable = own.lines[i].number_in_file;
      }
    }
    ++visited_;
    changed_.notify_all();
    return !has_failed_;
  } catch (...) {
    const std::lock_guard lock(visiting_);
    has_failed_ = true;
    changed_.notify_all();
    throw;
  }

  void take_all() {
    for (Stretch own; take(own);) {
    }
  }

  /// How many lines are no rows, and the numbers of some lines in the file.
  std::uint64_t unreadable = 0;
  std::uint64_t first_unreadable = 0;
  std::uint64_t last_unreadable = 0;

 private:
  bool read(Stretch& own) {
    constexpr std::size_t bytes_at_once = 1U << 17U;
    const std::lock_guard lock(reading_);
    own.text.clear();
    own.lines.clear();
    while (own.text.size() < bytes_at_once && goes_on_(lines_)) {
      const auto line = reader_.next();
      if (!line) break;
      own.text += *line;
      own.lines.push_back({reader_.offset_of(*line), static_cast<std::uint32_t>(line->size()),
                           ++lines_, reader_.line_number()});
    }
    own.turn = turns_;
    turns_ += own.lines.empty() ? 0 : 1;
    return !own.lines.empty();
  }

  LineReader& reader_;
  const std::function<bool(std::uint64_t)>& goes_on_;
  const std::function<void(Row&, const LinePlace&)>& visit_;
  std::mutex reading_;
  std::uint64_t lines_ = 0;
  std::uint64_t turns_ = 0;
  std::mutex visiting_;
  std::condition_variable changed_;
  std::uint64_t visited_ = 0;
  bool has_failed_ = false;
};

}  // namespace

void parse_ahead(LineReader& reader, const std::function<bool(std::uint64_t)>& goes_on,
                 const std::function<void(Row&, const LinePlace&)>& visit) {
  Turns turns(reader, goes_on, visit);
  // A short record is not worth a thread.
  if (Stretch first; turns.take(first) && !reader.finished()) {
    auto other = std::async(std::launch::async | std::launch::deferred, [&] { turns.take_all(); });
    turns.take_all();
    other.get();
  }
  reader.note_unreadable(turns.unreadable, turns.first_unreadable, turns.last_unreadable);
}

}  // namespace gatherd::record
