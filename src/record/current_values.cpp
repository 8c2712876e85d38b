#include "record/current_values.h"

#include <tuple>

namespace gatherd::record {
namespace {

using Numbers = std::unordered_map<std::string_view, std::int64_t>;

void read_numbers(const Dict& dict, Numbers& numbers) {
  for (const auto& [key, value] : dict) {
    if (const auto* number = value.get_if<std::int64_t>())
      numbers.emplace(key.as<std::string>(), *number);
  }
}

std::int64_t number_or(const Numbers& numbers, std::string_view key, std::int64_t absent) {
  if (numbers.empty()) return absent;
  const auto found = numbers.find(key);
  return found != numbers.end() ? found->second : absent;
}

}  // namespace

bool Origin::outranks(const Origin& other) const {
  // A late row lacks what the rows before it had, so of those the first stays.
  const auto standing = [](const Origin& origin) {
    return std::tuple(origin.has_value || origin.amends, origin.attempt, origin.from_reduce,
                      !origin.late, origin.pass, origin.amends,
                      origin.late && !origin.amends ? -origin.order : origin.order);
  };
  return standing(*this) > standing(other);
}

RowOrigins::RowOrigins(const Row& row, std::int64_t order)
    : origin_{row.pass, order, row.attempt, row.source == "reduce", row.late, row.amends} {
  if (origin_.from_reduce) origin_.pass = order;
  origin_.only_guests = row.ranks == 0 && row.guests > 0;
  read_numbers(row.passes, passes_);
  read_numbers(row.rewinds, rewinds_);
}

Origin RowOrigins::of(std::string_view key, bool has_value) const {
  Origin origin = origin_;
  origin.pass = number_or(passes_, key, origin.pass);
  origin.has_value = has_value;
  return origin;
}

std::int64_t RowOrigins::rewinds_through(std::string_view key) const {
  return number_or(rewinds_, key, -1);
}

bool Rewind::replaces(std::int64_t step, const Origin& origin) const {
  if (step < first || step > last) return false;
  if (resumes) return origin.attempt < by.attempt;
  return origin.attempt == by.attempt && origin.from_reduce == by.from_reduce &&
         origin.pass < by.pass;
}

bool Rewind::includes(const Rewind& other) const {
  if (resumes != other.resumes || first > other.first || last < other.last) return false;
  if (resumes) return by.attempt >= other.by.attempt;
  return by.attempt == other.by.attempt && by.from_reduce == other.by.from_reduce &&
         by.pass >= other.by.pass;
}

}  // namespace gatherd::record
