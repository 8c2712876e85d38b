#include "record/reading/joined_rows.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/row_format.h"
#include "base/text.h"
#include "record/launches.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {
namespace {

/// A value, and the row that has it.
struct Candidate {
  const Row* row;
  RowValue value;
};

/// The value that counts for each key.
using Winners = std::unordered_map<std::string_view, const Candidate*>;

void add_missing(Row& row, const Ranks& more) {
  row.missing.insert(row.missing.end(), more.begin(), more.end());
  std::ranges::sort(row.missing);
  row.missing.erase(std::ranges::unique(row.missing).begin(), row.missing.end());
}

/// `rows` have the winners, and the first of them says what is not said for each key.
Row row_of(const std::vector<const Row*>& rows, const Winners& winners) {
  Row joined = *rows.front();
  for (const Row* row : rows) add_missing(joined, row->missing);
  for (const auto& [field_name, field] : keyed_fields) {
    Dict values;
    std::unordered_set<std::string_view> present;
    const auto add_from = [&](const Row& row, Dict Row::* from) {
      for (const auto& [label, value] : row.*from) {
        const auto& name = label.as<std::string>();
        // What is said of a reducer's suffixed results stands under a key that has no value.
        const auto winner = winners.find(name);
        const bool is_for_guests = from == &Row::of_guests;
        const bool is_current =
            winner == winners.end()
                ? !is_for_guests
                : winner->second != nullptr && winner->second->row == &row &&
                      (winner->second->value.field == &Row::of_guests) == is_for_guests;
        if (is_current && present.insert(name).second) values.append(label, value);
      }
    };
    for (const Row* row : rows) {
      add_from(*row, field);
      if (field == &Row::metrics) add_from(*row, &Row::of_guests);
    }
    joined.*field = std::move(values);
  }
  return joined;
}

}  // namespace

JoinedRows::JoinedRows(const std::string& dir, const Options& options) : narrow_(options.narrow) {
  LineReader reader(dir);
  if (options.is_quiet) reader.keep_quiet();
  file_ = os::open_file(rows_path(dir), O_RDONLY);
  note_launches(dir, timeline_);
  for (std::uint64_t lines = 0; lines < options.most_lines; ++lines) {
    const auto line = reader.next();
    if (!line) break;
    auto row = reader.row_of(*line);
    if (!row) continue;
    lines_ = lines + 1;
    const std::uint64_t offset = reader.offset_of(*line);
    // Before it is narrowed, since a key may go back as part of another's rewind.
    timeline_.add(*row, static_cast<std::int64_t>(offset));
    const bool is_wanted = narrow_(*row);
    if (options.inspect) options.inspect(*row, offset);
    if (is_wanted)
      index_.add({timeline_.series_of(*row), 0, row->step, offset,
                  static_cast<std::uint32_t>(line->size())});
  }
  timeline_.settle();
  if (timeline_.has_laps()) index_by_lap(dir, options);
  upcoming_ = index_.next();
}

void JoinedRows::index_by_lap(const std::string& dir, const Options& options) {
  index_ = RowIndex();
  LineReader reader(dir);
  reader.keep_quiet();
  for (std::uint64_t lines = 0; lines < lines_; ++lines) {
    const auto line = reader.next();
    auto row = line ? reader.row_of(*line) : std::nullopt;
    if (!row || !narrow_(*row)) continue;
    const std::uint64_t offset = reader.offset_of(*line);
    std::set<std::uint32_t> laps;
    for (const RowValue& value : timeline_.find(*row, static_cast<std::int64_t>(offset)))
      laps.insert(value.origin.lap());
    for (const std::uint32_t lap : laps) {
      index_.add({timeline_.series_of(*row), lap, row->step, offset,
                  static_cast<std::uint32_t>(line->size()), laps.size() > 1 ? 1U : 0U});
    }
    if (options.note_lap && !laps.empty()) options.note_lap(offset, *laps.rbegin());
  }
}

Row JoinedRows::read(const RowIndex::Entry& entry) const {
  auto row = parse_row(os::read_at(file_, entry.offset, entry.size));
  if (!row) throw Error("metrics.jsonl was rewritten while it was being read");
  narrow_(*row);
  return std::move(*row);
}

// What only says how a row stands to others comes off.
Row JoinedRows::as_joined(Row row, const RowIndex::Entry& entry) const {
  row.amends = row.again = false;
  row.pass = row.subpass = 0;
  row.left = -1;
  row.passes = row.rewinds = row.of_guests = {};
  row.senders.clear();
  if (timeline_.has_laps()) row.lap = entry.lap;
  return row;
}

std::optional<Row> JoinedRows::next() {
  auto next = next_unless_unchanged();
  if (!next) return std::nullopt;
  if (const auto* entry = std::get_if<RowIndex::Entry>(&*next))
    return as_joined(read(*entry), *entry);
  return std::get<Row>(std::move(*next));
}

std::optional<std::variant<RowIndex::Entry, Row>> JoinedRows::next_unless_unchanged() {
  while (upcoming_) {
    const RowIndex::Entry first = *upcoming_;
    std::vector<RowIndex::Entry> entries;
    for (; upcoming_ && std::tie(upcoming_->series, upcoming_->lap, upcoming_->step) ==
                            std::tie(first.series, first.lap, first.step);
         upcoming_ = index_.next())
      entries.push_back(*upcoming_);
    const StepRange& rewound = timeline_.series(first.series).rewound;
    if (entries.size() == 1 && first.spans_laps == 0 &&
        (first.step < rewound.first || first.step > rewound.last))
      return first;
    if (auto row = join(entries)) return as_joined(std::move(*row), first);
  }
  return std::nullopt;
}

std::optional<Row> JoinedRows::join(const std::vector<RowIndex::Entry>& entries) {
  std::deque<Row> rows;
  std::deque<Candidate> candidates;
  Winners winners;
  for (const RowIndex::Entry& entry : entries) {
    const Row& row = rows.emplace_back(read(entry));
    for (RowValue& value : timeline_.find(row, static_cast<std::int64_t>(entry.offset))) {
      const Candidate*& best = winners[value.key()];
      if (value.origin.lap() != entry.lap) continue;
      const Candidate& own = candidates.emplace_back(Candidate{&row, std::move(value)});
      const Origin& origin = own.value.origin;
      if (!origin.is_replaced() && (best == nullptr || origin.outranks(best->value.origin)))
        best = &own;
    }
  }
  std::vector<const Candidate*> current;
  std::set<std::pair<const LeftOut*, std::string_view>> counted;
  Ranks left_out;
  for (const Candidate& own : candidates) {
    const std::string& key = own.value.key();
    const Candidate* best = winners.at(key);
    if (best == &own) current.push_back(&own);
    const Origin& origin = own.value.origin;
    if (best == &own || !origin.has_value || (best != nullptr && best->row == own.row)) continue;
    const Origin* winner = best != nullptr && !origin.is_replaced() ? &best->value.origin : nullptr;
    LeftOut* why = nullptr;
    if (winner == nullptr || (winner->leg->pass > origin.leg->pass &&
                              (!origin.late || winner->leg->pass.first > origin.leg->pass.first))) {
      why = origin.leg->source != Source::guests ? &replaced_ : nullptr;
    } else if (origin.late) {
      why = &too_late_;
      left_out.insert(left_out.end(), own.row->senders.begin(), own.row->senders.end());
    } else if (!origin.is_the_jobs() && !winner->amends) {
      why = &outvoted_;
    }
    if (why != nullptr && counted.emplace(why, key).second && why->count++ == 0)
      why->first =
          fmt::format("{} at step {} of phase {}", quote(key), origin.step, quote(own.row->phase));
  }
  if (candidates.empty())
    return rows.back().metrics.empty() ? std::optional(rows.back()) : std::nullopt;
  if (current.empty()) return std::nullopt;
  std::ranges::stable_sort(current, [](const Candidate* a, const Candidate* b) {
    return a->value.origin.outranks(b->value.origin);
  });
  std::vector<const Row*> with_winners;
  for (const Candidate* own : current) {
    if (std::ranges::count(with_winners, own->row) == 0) with_winners.push_back(own->row);
  }
  Row joined = row_of(with_winners, winners);
  // What is left of a row whose ranks were rewound is its guests' alone.
  if (std::ranges::all_of(current, [](const Candidate* own) {
        return own->value.origin.leg->source == Source::guests;
      })) {
    joined.ranks = 0;
    joined.missing.clear();
  }
  add_missing(joined, left_out);
  return joined;
}

}  // namespace gatherd::record
