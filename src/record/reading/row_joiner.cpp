#include "record/reading/row_joiner.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"
#include "record/launches.h"
#include "record/paths.h"
#include "record/reading/run_end.h"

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

RowJoiner::RowJoiner(const std::string& dir, KeyChoice wanted) : wanted_(std::move(wanted)) {
  require_run(dir);
  file_ = os::open_file(rows_path(dir), O_RDONLY);
  note_launches(dir, timeline_);
}

std::vector<RowIndex::Entry> RowJoiner::in_its_laps(RowIndex::Entry line) {
  line.lap = line.spans_laps = 0;
  if (!timeline_.has_laps()) return {line};
  std::set<std::uint32_t> laps;
  const Row row = read(line);
  for (const RowValue& value : timeline_.find(row, static_cast<std::int64_t>(line.offset)))
    laps.insert(value.origin.lap());
  std::vector<RowIndex::Entry> entries;
  line.spans_laps = laps.size() > 1 ? 1 : 0;
  for (const std::uint32_t lap : laps) entries.emplace_back(line).lap = lap;
  if (entries.empty()) entries.push_back(line);
  return entries;
}

void RowJoiner::remember(std::uint64_t offset, const Row& narrowed) {
  constexpr std::size_t most_bytes = 32U << 20U;
  if (remembered_.size() > most_bytes) return;
  remembered_at_.emplace_back(offset, remembered_.size());
  append_line(remembered_, narrowed);
}

Row RowJoiner::read(const RowIndex::Entry& line) const {
  std::optional<Row> row;
  const auto kept =
      std::ranges::lower_bound(remembered_at_, std::pair(line.offset, std::size_t{0}));
  if (kept != remembered_at_.end()) {
    const std::string_view rest = std::string_view(remembered_).substr(kept->second);
    row = parse_row(rest.substr(0, rest.find('\n')));
  } else {
    row = parse_row(os::read_at(file_, line.offset, line.size));
    if (row) narrow(*row, wanted_);
  }
  if (!row) throw Error("metrics.jsonl was rewritten while it was being read");
  return std::move(*row);
}

RowJoiner::Lines RowJoiner::next_step() {
  if (!upcoming_) upcoming_ = index_.next();
  const auto place = [](const RowIndex::Entry& line) {
    return std::tie(line.series, line.lap, line.step);
  };
  Lines lines;
  for (; upcoming_ && (lines.empty() || place(*upcoming_) == place(lines[0]));
       upcoming_ = index_.next()) {
    if (lines.empty() || lines.back() != *upcoming_) lines.push_back(*upcoming_);
  }
  return lines;
}

bool RowJoiner::stands_as_written(const Lines& lines) const {
  const RowIndex::Entry& first = lines.front();
  const StepRange& rewound = timeline_.series(first.series).rewound;
  return lines.size() == 1 && first.spans_laps == 0 &&
         (first.step < rewound.first || first.step > rewound.last);
}

std::optional<Row> RowJoiner::current_row(const Lines& lines) {
  auto row = stands_as_written(lines) ? read(lines.front()) : join(lines);
  if (!row) return std::nullopt;
  return as_joined(std::move(*row), lines.front());
}

// What only says how a row stands to others comes off.
Row RowJoiner::as_joined(Row row, const RowIndex::Entry& entry) const {
  row.amends = row.again = false;
  row.pass = row.subpass = 0;
  row.left = -1;
  row.passes = row.rewinds = row.of_guests = {};
  row.senders.clear();
  if (timeline_.has_laps()) row.lap = entry.lap;
  return row;
}

std::optional<Row> RowJoiner::join(const Lines& entries) {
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
