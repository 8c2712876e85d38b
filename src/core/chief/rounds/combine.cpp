#include "core/chief/rounds/combine.h"

#include <fmt/format.h>

#include "base/storage.h"
#include "base/text.h"
#include "core/chief/shared/fill_row.h"
#include "core/reduce/array_fold.h"
#include "core/reduce/element.h"
#include "core/reduce/folded_calls.h"
#include "core/reduce/plain_numbers.h"
#include "core/wording.h"
#include "proto/value_codec.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

using proto::CallKind;
using proto::FailureKind;

Outcome failed(const GatheredRound& round, FailureKind kind, Ranks ranks, std::string_view why) {
  return {.failure = {{kind, std::move(ranks), fmt::format("{}: {}", to_string(round.call), why)}}};
}

/// Throws `InvalidData` that names the rank whose payload `read` rejects.
template <class Read>
void read_payloads(const GatheredRound& round, Read read) {
  const Ranks& ranks = round.ranks_with_payloads();
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    try {
      read(i, round.payloads[i]);
    } catch (const Malformed& error) {
      throw InvalidData(fmt::format("rank {} sent a malformed payload: {}", ranks[i], error.what()),
                        {ranks[i]});
    }
  }
}

Outcome failed_keys(const GatheredRound& round, const std::vector<KeyError>& errors) {
  const KeyError& first = errors.front();
  std::string why = fmt::format("key {}: {}", quote(first.key), printable(first.failure.message));
  if (errors.size() > 1) why += fmt::format(" (and {})", counted(errors.size() - 1, "more key"));
  return failed(round, first.failure.kind, first.failure.ranks, why);
}

std::optional<Outcome> reduce_if_plain(const GatheredRound& round) {
  if (round.call.step || round.tally) return std::nullopt;
  std::vector<std::string_view> payloads;
  payloads.reserve(round.payloads.size());
  for (const proto::SharedKeySet& keys : round.keys) {
    const std::string_view own = payloads.emplace_back(round.payloads[payloads.size()].view());
    if (keys != round.keys.front() || !is_plain(keys, own)) return std::nullopt;
  }
  proto::Writer reply(payloads.front().size() + 1);
  if (!reduce_plain(payloads, reply)) return std::nullopt;
  return Outcome{.payload = proto::Rope(std::move(reply).finish())};
}

Combined fold_members(const GatheredRound& round, Tally& tally) {
  const auto check_key_count = [&] {
    if (tally.key_count() > limits::keys)
      throw InvalidData(fmt::format("the ranks name more than {} keys", limits::keys), round.ranks);
  };
  check_key_count();
  KeyRules rules(round.globs);
  read_payloads(round, [&](std::size_t i, const Bytes& payload) {
    for_each_named(payload.view(), round.keys[i].get(),
                   [&](std::string_view name, proto::Reader& in) {
                     tally.add(name, in, rules);
                     check_key_count();
                   });
    tally.end_call(round.ranks_with_payloads()[i]);
  });
  return tally.finish(round.ranks, rules, round.world_size);
}

Outcome reduce(const GatheredRound& round) {
  if (auto outcome = reduce_if_plain(round)) return std::move(*outcome);
  Tally new_tally;
  Combined combined = fold_members(round, round.tally ? *round.tally : new_tally);
  if (!combined.errors.empty()) return failed_keys(round, combined.errors);
  Outcome outcome{.payload = proto::Rope(combined.text.empty()
                                             ? proto::encode_dict(combined.metrics)
                                             : proto::encode_dict(combined.metrics_and_text()))};
  if (round.call.step) {
    Row row{.time = round.time,
            .attempt = round.id.attempt,
            .source = "reduce",
            .phase = round.call.phase,
            .step = *round.call.step};
    if (round.group != proto::GroupSpec{}) row.group = {round.group.name, round.group.ranks};
    fill_row(row, combined);
    outcome.row = std::make_shared<const Row>(std::move(row));
  }
  return outcome;
}

Outcome allreduce(const GatheredRound& round) {
  constexpr std::string_view op_prefix = "op=";
  const std::string_view arguments = round.call.arguments;
  const auto op = arguments.starts_with(op_prefix)
                      ? array_op_named(arguments.substr(op_prefix.size()))
                      : std::nullopt;
  if (!op) throw InvalidData("op must be sum, mean, min or max", round.ranks);

  std::vector<Value> arrays;
  std::vector<const char*> inputs;
  bool alike = true;
  read_payloads(round, [&](std::size_t /*member*/, const Bytes& payload) {
    const Array array = proto::decode_array(payload);
    if (array.dtype == DType::opaque) throw Malformed("the array holds no numbers");
    const auto& first = arrays.empty() ? array : arrays.front().as<Array>();
    alike = alike && array.dtype == first.dtype && array.shape == first.shape;
    inputs.push_back(array.data.data());
    arrays.emplace_back(array);
  });
  if (!alike) {
    Factions shapes;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      shapes.add(round.ranks[i], to_string(arrays[i]) + " at " + printable(round.sites[i]));
    }
    return failed(round, FailureKind::mismatch, shapes.at_fault(),
                  "the arrays differ: " + shapes.text());
  }

  const auto& first = arrays.front().as<Array>();
  const std::size_t count = first.data.size() / first.item_size();
  const DType dtype = folded_dtype(first.dtype, *op);
  Storage storage(count * size_of(dtype));
  if (!fold_elements(inputs, count, first.dtype, *op, static_cast<double>(inputs.size()),
                     storage.data())) {
    throw InvalidData(fmt::format("the sum overflows {}; pass a wider type", name_of(dtype)),
                      round.ranks);
  }
  const Array result{.dtype = dtype, .shape = first.shape, .data = std::move(storage).freeze()};
  return {.payload = proto::Rope(proto::encode_value(result))};
}

/// The members other than `dst` get each payload's summary, so that all can raise the same error.
Outcome merge(const GatheredRound& round) {
  std::vector<Bytes> summaries;
  read_payloads(round, [&](std::size_t /*member*/, const Bytes& payload) {
    proto::Reader in(payload.view());
    in.blob();
    summaries.push_back(payload.share(payload.view().substr(0, payload.size() - in.rest().size())));
  });
  return {.payload = proto::join_parts(round.payloads),
          .only_for = round.call.root,
          .payload_of_others = proto::join_parts(summaries)};
}

}  // namespace

Outcome combine(const GatheredRound& round) {
  try {
    switch (round.call.kind) {
      case CallKind::barrier:
        return {};
      case CallKind::reduce:
        return reduce(round);
      case CallKind::allreduce:
        return allreduce(round);
      case CallKind::merge:
        return merge(round);
      case CallKind::gather:
      case CallKind::gather_metrics:
        return {.payload = proto::join_parts(round.payloads), .only_for = round.call.root};
      default:
        return {.payload = proto::join_parts(round.payloads)};
    }
  } catch (const InvalidData& error) {
    return failed(round, FailureKind::invalid_data, error.ranks(), error.what());
  } catch (const std::bad_alloc&) {
    return failed(round, FailureKind::too_large, {}, "the chief has run out of memory");
  }
}

}  // namespace gatherd::core
