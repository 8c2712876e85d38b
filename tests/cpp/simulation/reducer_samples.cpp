#include "tests/cpp/simulation/reducer_samples.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "client/cpp/access.h"

namespace gatherd::test {
namespace {

using proto::Reducer;

std::optional<Metric> metric_of(Reducer reducer, std::int64_t value) {
  const auto real = static_cast<double>(value);
  switch (reducer) {
    case Reducer::mean:
      return gatherd::mean(real);
    case Reducer::sum:
      return gatherd::sum(value);
    case Reducer::min:
      return gatherd::min(value);
    case Reducer::max:
      return gatherd::max(value);
    case Reducer::norm:
      return gatherd::norm(real, {.replicas = 1});
    case Reducer::stats:
      return gatherd::stats(real);
    case Reducer::rate:
      return gatherd::rate(real);
    case Reducer::quantiles:
      return gatherd::quantiles(real, {.q = {1}});
    case Reducer::histogram:
      return gatherd::histogram(real);
    case Reducer::same:
      return gatherd::same(value % 2);
    case Reducer::text:
      return gatherd::text(std::to_string(value));
    case Reducer::timer:
    case Reducer::layer:
      break;
  }
  return std::nullopt;
}

proto::Partial partial_of(Reducer reducer, std::int64_t value) {
  const auto metric = metric_of(reducer, value);
  if (!metric) {
    return {.reducer = reducer,
            .state = proto::Cell{.weight = 1, .value = static_cast<double>(value)}};
  }
  const client::BorrowedCapture capture;
  detail::capture_metric(*capture, {"", *metric});
  proto::Reader in(capture->values().bytes.view());
  in.trusted_text();
  return proto::read_partial(in);
}

/// They are a list in a row, and an array in a collective's result.
std::int64_t sum_of_counts(const Value& counts) {
  std::int64_t sum = 0;
  if (const auto* array = counts.get_if<Array>()) {
    for (proto::Reader in(array->data.view()); !in.done();) sum += in.get<std::int64_t>();
  } else if (const auto* list = counts.get_if<List>()) {
    for (const Value& bin : *list) sum += bin.as<std::int64_t>();
  }
  return sum;
}

}  // namespace

const std::vector<Reducer>& sampled_reducers() {
  static const std::vector<Reducer> reducers = [] {
    std::vector<Reducer> all{Reducer::timer};
    for (std::uint8_t code = 0; code < UINT8_MAX; ++code) {
      const auto reducer = std::bit_cast<Reducer>(code);
      if (metric_of(reducer, 1)) all.push_back(reducer);
    }
    return all;
  }();
  return reducers;
}

std::pair<std::string, proto::Partial> sample(Reducer reducer, std::int64_t value) {
  static std::map<std::pair<Reducer, std::int64_t>, proto::Partial> made;
  const auto [found, is_new] = made.try_emplace({reducer, value});
  if (is_new) found->second = partial_of(reducer, value);
  return {std::string(proto::spec_of(reducer).name), found->second};
}

bool is_right(Reducer reducer, const std::vector<Reported>& reported, const Dict& results) {
  const auto result = [&](const std::string& suffix) {
    const Value* found = results.find(std::string(proto::spec_of(reducer).name) + suffix);
    return found != nullptr ? *found : Value("absent");
  };
  const auto is_near = [&](const std::string& suffix, double expected, double tolerance = 1e-12) {
    const Value found = result(suffix);
    return found.is<double>() && std::fabs(found.number() - expected) <= tolerance * expected;
  };
  const auto count = static_cast<double>(reported.size());
  const auto [least, greatest] = std::ranges::minmax(reported, {}, &Reported::value);
  double total = 0;
  double squares = 0;
  std::map<Rank, std::pair<double, double>> total_and_calls;
  for (const auto& [rank, value] : reported) {
    total += static_cast<double>(value);
    squares += static_cast<double>(value * value);
    total_and_calls[rank].first += static_cast<double>(value);
    total_and_calls[rank].second += 1;
  }
  switch (reducer) {
    case Reducer::mean:
      return is_near("", total / count);
    case Reducer::sum:
      return result("") == static_cast<std::int64_t>(total);
    case Reducer::min:
      return result("") == least.value;
    case Reducer::max:
      return result("") == greatest.value;
    case Reducer::norm:
      return is_near("", std::sqrt(squares));
    case Reducer::stats:
      return result("/count") == reported.size() && is_near("/mean", total / count);
    case Reducer::rate:  // Its seconds depend on the rank's earlier calls.
      return result("") != "absent";
    case Reducer::quantiles:
      return is_near("/p100", static_cast<double>(greatest.value), 0.004);
    case Reducer::histogram:
      return sum_of_counts(result("/counts")) == std::ssize(reported);
    case Reducer::same: {
      if (total_and_calls.size() < reported.size()) return result("").is<bool>();
      const auto is_like_the_first = [&](Reported one) {
        return (one.value - reported[0].value) % 2 == 0;
      };
      return result("") == std::ranges::all_of(reported, is_like_the_first);
    }
    case Reducer::text:
      return std::ranges::any_of(reported, [&](Reported one) {
        return one.rank == reported[0].rank && result("") == std::to_string(one.value);
      });
    case Reducer::timer: {
      double slowest = 0;
      for (const auto& [rank, own] : total_and_calls)
        slowest = std::max(slowest, own.first / own.second);
      return is_near("/max", slowest);
    }
    case Reducer::layer:
      break;
  }
  return false;
}

}  // namespace gatherd::test
