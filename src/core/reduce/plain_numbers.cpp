#include "core/reduce/plain_numbers.h"

#include "core/reduce/element.h"
#include "core/reduce/extremes.h"
#include "core/reduce/finish.h"
#include "core/reduce/owners.h"
#include "core/reduce/totals.h"

namespace gatherd::core {
namespace {

Reducer reducer_at(std::string_view payload, std::size_t key) {
  return static_cast<Reducer>(payload[(key * proto::single_bytes) + 1]);
}

double number_at(std::string_view payload, std::size_t key) {
  return load<double>(&payload[(key * proto::single_bytes) + 2]);
}

using Pair [[gnu::vector_size(2 * sizeof(double))]] = double;

[[gnu::noinline]] double result_by_total(std::span<const std::string_view> payloads,
                                         std::size_t key) {
  const Reducer reducer = reducer_at(payloads.front(), key);
  const Fold how = spec_of(reducer).fold;
  CellTotal total;
  for (const std::string_view own : payloads)
    total.add({.weight = 1, .value = number_at(own, key)}, how, Domain::real);
  return real_result(total.cell(how, Domain::real), reducer);
}

/// Appends the call's singles. False unless it has one for each of `names`, which it fills at
/// first.
bool copy_singles(const SendersCall& own, std::vector<std::string_view>& names,
                  proto::Writer& out) {
  constexpr std::size_t entry_bytes = sizeof(std::uint32_t) + proto::single_bytes;
  const std::string_view values = own.call->values;
  const bool is_first = names.empty();
  if (values.empty() || values.size() % entry_bytes != 0 ||
      (!is_first && values.size() != names.size() * entry_bytes))
    return false;
  std::vector<bool> is_named(is_first ? own.batch->names.size() : 0);
  for (std::size_t key = 0; key < values.size() / entry_bytes; ++key) {
    const char* entry = &values[key * entry_bytes];
    const std::string_view single(entry + sizeof(std::uint32_t), proto::single_bytes);
    if (!proto::starts_with_single(single)) return false;
    const auto number = load<std::uint32_t>(entry);
    const std::string_view name = own.batch->names[number];
    if (is_first) {
      if (is_named[number] || without_owner(name) != name) return false;
      is_named[number] = true;
      names.push_back(name);
    } else if (name != names[key]) {
      return false;
    }
    out.raw(single);
  }
  return true;
}

}  // namespace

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
  const std::size_t keys = first.size() / proto::single_bytes;
  const auto weight = static_cast<double>(payloads.size());
  out.put<char>(proto::reals_tag);
  char* results = out.extend(keys * sizeof(double));
  const auto finish = [&](std::size_t key, double value, double residue, double lost) {
    const Reducer reducer = reducer_at(first, key);
    Cell total{.value = value, .residue = residue + 0.0};
    if (reducer == Reducer::mean) divide(total, weight);
    const bool is_exact = lost == 0 && is_finite(residue) && spec_of(reducer).fold == Fold::total;
    const double result = is_exact ? total.value + total.residue : result_by_total(payloads, key);
    std::memcpy(results + (key * sizeof(double)), &result, sizeof(double));
  };
  // Two keys at once. An odd last one is taken twice.
  for (std::size_t a = 0; a < keys; a += 2) {
    const std::size_t b = std::min(a + 1, keys - 1);
    // As in an `ExactSum`. Where `lost` is not 0, two float64 have not been enough.
    Pair high = 0.0 + Pair{number_at(first, a), number_at(first, b)};
    Pair low{};
    Pair lost{};
    for (const std::string_view own : payloads.subspan(1)) {
      if (reducer_at(own, a) != reducer_at(first, a) || reducer_at(own, b) != reducer_at(first, b))
        return false;
      const auto [sum, error] = two_sum(high, Pair{number_at(own, a), number_at(own, b)});
      const auto [errors, rest] = two_sum(low, error);
      high = sum;
      low = errors;
      lost += rest < 0 ? -rest : rest;
    }
    const auto [value, residue] = two_sum(high, low);
    finish(a, value[0], residue[0], lost[0]);
    finish(b, value[1], residue[1], lost[1]);
  }
  return true;
}

std::optional<Combined> combine_plain(std::vector<SendersCall> calls, KeyRules& rules) {
  std::ranges::sort(calls, {}, &SendersCall::sender);
  if (calls.empty() || std::ranges::adjacent_find(calls, {}, &SendersCall::sender) != calls.end())
    return std::nullopt;
  std::vector<std::string_view> names;
  proto::Writer singles;
  for (const SendersCall& own : calls) {
    if (is_guest(own.sender) || !copy_singles(own, names, singles)) return std::nullopt;
  }
  const std::size_t size = names.size() * proto::single_bytes;
  std::vector<std::string_view> payloads;
  payloads.reserve(calls.size());
  for (std::size_t start = 0; start < singles.size(); start += size)
    payloads.push_back(singles.view().substr(start, size));
  proto::Writer results(size);
  if (!reduce_plain(payloads, results)) return std::nullopt;
  Combined combined;
  combined.ranks = std::ssize(calls);
  combined.metrics.reserve(names.size());
  for (std::size_t key = 0; key < names.size(); ++key) {
    const KeyRules::Traits traits = rules.of(names[key]);
    const auto result = load<double>(&results.view()[1 + (key * sizeof(double))]);
    const auto is_finite_in = [&](std::string_view own) { return is_finite(number_at(own, key)); };
    if (traits.per_rank || !is_finite(result) || !std::ranges::all_of(payloads, is_finite_in))
      return std::nullopt;
    combined.metrics.emplace(names[key], result);
    if (!traits.headline) continue;
    Extremes extremes;
    for (std::size_t own = 0; own < calls.size(); ++own) {
      const Cell cell{.weight = 1, .value = number_at(payloads[own], key)};
      extremes.add(calls[own].sender, {{"", real_result(cell, reducer_at(payloads[own], key))}});
    }
    extremes.append_to(combined.extremes, names[key]);
  }
  return combined;
}

}  // namespace gatherd::core
