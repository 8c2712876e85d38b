#include "record/reading/joined_rows.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/row_format.h"
#include "core/name_index.h"
#include "record/reading/line_reader.h"

namespace gatherd::record {
namespace {

/// Takes the rows of one step, the one that counts most first.
class Join {
 public:
  void add(const Row& row) {
    if (rows_++ == 0) head_ = row;
    for (std::size_t field = 0; field < keyed_fields.size(); ++field) {
      for (const auto& [key, value] : row.*keyed_fields[field].second)
        add(key.as<std::string>(), field, value);
    }
  }

  Row finish() && {
    for (std::size_t field = 0; field < keyed_fields.size(); ++field) {
      Dict values;
      for (const Key& key : keys_) {
        if (const auto& value = key.fields[field]) values.append(key.name, *value);
      }
      head_.*keyed_fields[field].second = std::move(values);
    }
    return std::move(head_);
  }

 private:
  struct Key {
    std::string name;
    std::size_t from_row;
    std::array<std::optional<Value>, keyed_fields.size()> fields{};
  };

  void add(const std::string& name, std::size_t field, const Value& value) {
    const std::size_t place = places_.intern(name);
    if (place == keys_.size()) keys_.push_back({name, rows_});
    Key& key = keys_[place];
    if (field == 0 && !value.is<None>() && key.fields[0].value_or(none).is<None>())
      key = {name, rows_};
    if (key.from_row == rows_) key.fields[field] = value;
  }

  Row head_;
  std::size_t rows_ = 0;
  core::NameIndex places_;
  std::vector<Key> keys_;
};

}  // namespace

JoinedRows::JoinedRows(const std::string& dir, const std::function<void(const Row&)>& inspect) {
  LineReader reader(dir);
  file_ = os::open_file(rows_path(dir), O_RDONLY);
  core::NameIndex series;
  while (const auto line = reader.next()) {
    const auto row = parse_row(*line);
    if (!row) continue;
    inspect(*row);
    List name{row->phase};
    if (const auto& group = row->group) {
      name.emplace_back(group->name);
      name.insert(name.end(), group->ranks.begin(), group->ranks.end());
    }
    const std::uint64_t offset = reader.offset_of(*line);
    index_.add({.series = series.intern(to_json(name)),
                .step = row->step,
                .precedence = (-4 * std::int64_t{row->attempt}) + (row->late ? 2 : 0) +
                              (row->source == "reduce" ? 0 : 1),
                .tie_break = (row->late ? 1 : -1) * static_cast<std::int64_t>(offset),
                .offset = offset,
                .size = line->size()});
  }
  upcoming_ = index_.next();
}

Row JoinedRows::read(const RowIndex::Entry& entry) const {
  auto row = parse_row(os::read_at(file_, entry.offset, entry.size));
  if (!row) throw Error("metrics.jsonl was rewritten while it was being read");
  return std::move(*row);
}

std::optional<Row> JoinedRows::next() {
  if (!upcoming_) return std::nullopt;
  const RowIndex::Entry first = *upcoming_;
  const auto take_next = [&] {
    upcoming_ = index_.next();
    return upcoming_ && upcoming_->series == first.series && upcoming_->step == first.step
               ? upcoming_
               : std::nullopt;
  };
  auto other = take_next();
  if (!other) return read(first);
  Join join;
  join.add(read(first));
  for (; other; other = take_next()) join.add(read(*other));
  return std::move(join).finish();
}

}  // namespace gatherd::record
