#include "core/reduce/plain_numbers.h"

#include "core/reduce/element.h"
#include "core/reduce/finish.h"
#include "core/reduce/totals.h"

namespace gatherd::core {

bool is_plain(const proto::SharedKeySet& keys, std::string_view payload) {
  if (!keys || !keys->are_distinct() ||
      payload.size() != keys->names().size() * proto::single_bytes)
    return false;
  for (const char* at = payload.begin(); at != payload.end(); at += proto::single_bytes) {
    if (!proto::starts_with_single({at, proto::single_bytes})) return false;
  }
  return true;
}

bool reduce_plain(std::span<const std::string_view> payloads, proto::Writer& out) {
  const std::string_view first = payloads.front();
  out.put<char>(proto::reals_tag);
  for (std::size_t at = 0; at < first.size(); at += proto::single_bytes) {
    const char code = first[at + 1];
    const auto reducer = static_cast<Reducer>(code);
    const auto number_in = [at](std::string_view own) { return load<double>(own.data() + at + 2); };
    bool agree = true;
    Cell cell;
    if (const Fold how = spec_of(reducer).fold; how == Fold::total) {
      ExactSum sum;
      for (const std::string_view own : payloads) {
        agree = agree && own[at + 1] == code;
        sum.add(number_in(own));
      }
      cell = sum.rounded();
    } else {
      cell.value = number_in(first);
      for (const std::string_view own : payloads) {
        agree = agree && own[at + 1] == code;
        cell.value = extreme_of(cell.value, number_in(own), how);
      }
    }
    if (!agree) return false;
    cell.weight = static_cast<double>(payloads.size());
    out.put<double>(real_result(cell, reducer));
  }
  return true;
}

}  // namespace gatherd::core
