#include "record/joined_rows.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "core/name_index.h"
#include "proto/json.h"
#include "record/row_reader.h"

namespace gatherd::record {
namespace {

/// The fields that say something about each key, and so follow the key's value.
constexpr std::array<std::string_view, 7> keyed_fields = {
    "metrics", "text", "differs", "nonfinite", "errors", "contributors", "per_rank"};

/// Takes the rows of one step, the one that counts most first.
class Join {
 public:
  void add(const Dict& row) {
    if (head_.empty()) {
      for (const auto& [field, value] : row) {
        if (std::ranges::count(keyed_fields, field.as<std::string>()) == 0)
          head_.append(field, value);
      }
    }
    ++rows_;
    for (std::size_t field = 0; field < keyed_fields.size(); ++field) {
      const Value* values = row.find(keyed_fields[field]);
      if (values == nullptr || !values->is<Dict>()) continue;
      for (const auto& [key, value] : values->as<Dict>()) add(key.as<std::string>(), field, value);
    }
  }

  Dict finish() && {
    for (std::size_t field = 0; field < keyed_fields.size(); ++field) {
      Dict values;
      for (const Key& key : keys_) {
        if (const auto& value = key.fields[field]) values.append(key.name, *value);
      }
      if (field == 0 || !values.empty()) head_.append(keyed_fields[field], std::move(values));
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

  Dict head_;
  std::size_t rows_ = 0;
  core::NameIndex places_;
  std::vector<Key> keys_;
};

}  // namespace

JoinedRows::JoinedRows(const std::string& dir, const std::function<void(const Dict&)>& inspect) {
  RowReader reader(dir);
  file_ = os::open_file(rows_path(dir), O_RDONLY);
  core::NameIndex series;
  while (const auto line = reader.next()) {
    const auto parsed = parse_row(*line);
    if (!parsed) continue;
    const auto& row = parsed->as<Dict>();
    inspect(row);
    const auto is = [&](const char* field, const Value& value) {
      return row.find(field) != nullptr && row.at(field) == value;
    };
    const Value* group = row.find("group");
    const std::string name =
        proto::to_json(List{row.at("phase"), group != nullptr ? *group : Value()});
    const std::uint64_t offset = reader.offset_of(*line);
    const bool late = is("late", true);
    index_.add({.series = series.intern(name),
                .step = row.at("step").as<std::int64_t>(),
                .precedence = (-4 * row.at("attempt").as<std::int64_t>()) + (late ? 2 : 0) +
                              (is("source", "reduce") ? 0 : 1),
                .tie_break = (late ? 1 : -1) * static_cast<std::int64_t>(offset),
                .offset = offset,
                .size = line->size()});
  }
  upcoming_ = index_.next();
}

Dict JoinedRows::read(const RowIndex::Entry& entry) const {
  const auto row = parse_row(os::read_at(file_, entry.offset, entry.size));
  if (!row) throw Error("metrics.jsonl was rewritten while it was being read");
  return row->as<Dict>();
}

std::optional<Dict> JoinedRows::next() {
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
