#include "record/reading/joined_rows.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <unordered_set>

#include "base/json.h"
#include "base/row_format.h"
#include "base/text.h"
#include "core/name_index.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {
namespace {

/// Takes off what only says how a row stands to others.
Row as_joined(Row row) {
  row.amends = false;
  row.pass = 0;
  row.passes = row.rewinds = {};
  return row;
}

std::string series_name(const Row& row) {
  std::string phase = to_json(row.phase);
  if (!row.group) return phase;
  return fmt::format("{}{}{}", phase, to_json(row.group->name), fmt::join(row.group->ranks, ","));
}

void count(JoinedRows::LeftOut& left_out, const std::string& key, const Row& row) {
  if (left_out.count++ == 0)
    left_out.first =
        fmt::format("{} at step {} of phase {}", quote(key), row.step, quote(row.phase));
}

}  // namespace

void JoinedRows::Series::note(const Row& row) {
  if (row.attempt > newest_attempt) older_attempts_end = last_step;
  if (row.attempt < newest_attempt) older_attempts_end = std::max(older_attempts_end, row.step);
  newest_attempt = std::max(newest_attempt, row.attempt);
  last_step = std::max(last_step, row.step);
}

JoinedRows::JoinedRows(const std::string& dir, const Options& options) : narrow_(options.narrow) {
  LineReader reader(dir);
  if (options.is_quiet) reader.keep_quiet();
  file_ = os::open_file(rows_path(dir), O_RDONLY);
  core::NameIndex names;
  for (std::uint64_t lines = 0; lines < options.most_lines; ++lines) {
    const auto line = reader.next();
    if (!line) break;
    auto row = reader.row_of(*line);
    if (!row) continue;
    lines_ = lines + 1;
    const std::uint32_t series = names.intern(series_name(*row));
    series_.resize(names.size());
    const bool is_wanted = narrow_(*row);
    if (options.inspect) options.inspect(*row, reader.offset_of(*line));
    if (!is_wanted) continue;
    series_[series].note(*row);
    index_.add({series, row->step, reader.offset_of(*line),
                static_cast<std::uint32_t>(line->size()), row->rewinds.empty() ? 0U : 1U});
  }
  upcoming_ = index_.next();
}

Row JoinedRows::read(const RowIndex::Entry& entry) const {
  auto row = parse_row(os::read_at(file_, entry.offset, entry.size));
  if (!row) throw Error("metrics.jsonl was rewritten while it was being read");
  narrow_(*row);
  return std::move(*row);
}

std::optional<Row> JoinedRows::next() {
  auto next = next_unless_unchanged();
  if (!next) return std::nullopt;
  if (const auto* entry = std::get_if<RowIndex::Entry>(&*next)) return as_joined(read(*entry));
  return std::get<Row>(std::move(*next));
}

std::optional<std::variant<RowIndex::Entry, Row>> JoinedRows::next_unless_unchanged() {
  while (upcoming_) {
    if (auto next = join_step()) return next;
  }
  return std::nullopt;
}

std::optional<std::variant<RowIndex::Entry, Row>> JoinedRows::join_step() {
  const RowIndex::Entry first = upcoming_.value_or(RowIndex::Entry{});
  const auto take_next = [&] {
    upcoming_ = index_.next();
    return upcoming_ && upcoming_->series == first.series && upcoming_->step == first.step
               ? upcoming_
               : std::nullopt;
  };
  auto other = take_next();
  if (!other && keys_.empty() && first.rewinds == 0 &&
      first.step > series_[first.series].older_attempts_end) {
    return first;
  }
  const auto head = std::make_shared<const Row>(read(first));
  offer(head, first);
  for (; other; other = take_next()) offer(std::make_shared<const Row>(read(*other)), *other);
  std::optional<Row> joined = keys_of_step_.empty() ? *head : current_row();

  if (!upcoming_ || upcoming_->series != first.series) {
    keys_.clear();
  } else {
    for (auto* entry : keys_of_step_) {
      entry->second.curve.forget_before(upcoming_->step);
      if (entry->second.curve.is_empty()) keys_.erase(keys_.find(entry->first));
    }
  }
  keys_of_step_.clear();
  if (!joined) return std::nullopt;
  return as_joined(std::move(*joined));
}

void JoinedRows::offer(const SharedRow& row, const RowIndex::Entry& entry) {
  const RowOrigins origins(*row, static_cast<std::int64_t>(entry.offset));
  const std::int64_t older_attempts_end =
      row->attempt > 0 ? series_[entry.series].older_attempts_end : -1;
  for (const auto field : {&Row::metrics, &Row::text, &Row::errors}) {
    for (const auto& [label, value] : *row.*field) {
      auto& named = *keys_.try_emplace(label.as<std::string>()).first;
      auto& [name, key] = named;
      if (std::exchange(key.seen_at, row->step) != row->step) keys_of_step_.push_back(&named);
      const bool has_value = field != &Row::errors && !value.is<None>();
      const auto change = key.curve.add({row->step, origins.of(name, has_value), row},
                                        origins.rewinds_through(name), older_attempts_end);
      if (change.rewound && std::exchange(key.replaced_at, row->step) != row->step)
        count(replaced_, name, *row);
      if (!change.rewound && !change.is_current && row->late && has_value)
        count(too_late_, name, *row);
    }
  }
}

std::optional<Row> JoinedRows::current_row() const {
  const auto comes_first = [](const Origin& a, const Origin& b) { return a.outranks(b); };
  std::map<Origin, const Row*, decltype(comes_first)> rows;
  for (const auto* entry : keys_of_step_) {
    for (const auto& point : entry->second.curve.points()) {
      Origin of_row = point.origin;
      of_row.has_value = true;
      if (!of_row.from_reduce) of_row.pass = point.payload->pass;
      rows.emplace(of_row, point.payload.get());
    }
  }
  if (rows.empty()) return std::nullopt;
  Row joined = *rows.begin()->second;
  // A rank that any of its values lacks.
  for (const auto& [origin, row] : rows)
    joined.missing.insert(joined.missing.end(), row->missing.begin(), row->missing.end());
  std::ranges::sort(joined.missing);
  joined.missing.erase(std::ranges::unique(joined.missing).begin(), joined.missing.end());
  for (const auto& [field_name, field] : keyed_fields) {
    Dict values;
    std::unordered_set<std::string_view> taken;
    for (const auto& [origin, row] : rows) {
      for (const auto& [label, value] : row->*field) {
        const auto& name = label.as<std::string>();
        // What is said of a reducer's suffixed results stands under a key that has no value.
        const auto key = keys_.find(name);
        const bool is_current =
            key == keys_.end() ||
            std::ranges::any_of(key->second.curve.points(), [from = row](const auto& point) {
              return point.payload.get() == from;
            });
        if (is_current && taken.insert(name).second) values.append(label, value);
      }
    }
    joined.*field = std::move(values);
  }
  return joined;
}

}  // namespace gatherd::record
