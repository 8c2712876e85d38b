#include "proto/log_batch.h"

#include <fmt/format.h>

#include <cmath>

#include "proto/codec.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

constexpr std::uint8_t commits = 1;
constexpr std::uint8_t has_plain_pass = 2;
constexpr std::uint8_t has_dropped = 4;
constexpr std::uint8_t has_pass = 8;

std::uint32_t read_name_index(Reader& in, std::size_t names) {
  const auto index = in.get<std::uint32_t>();
  if (index >= names) {
    throw Malformed(fmt::format("a batch of {} names uses name {}", names, index));
  }
  return index;
}

std::int64_t read_later_step(Reader& in, const LoggedCall& call) {
  const auto step = in.get<std::int64_t>();
  if (step != -1 && step < call.step)
    throw Malformed(fmt::format("a range of steps is from {} to {}", call.step, step));
  return step;
}

/// All that it says is how often the rank has gone back, and up to which step.
Pass read_plain_pass(Reader& in, const LoggedCall& call) {
  const auto number = in.get<std::uint32_t>();
  const std::int64_t until = read_later_step(in, call);
  read_later_step(in, call);
  if (number == 0) return {};
  return {.since = 0,
          .left = std::max<std::int64_t>(until, 0),
          .repeated = until >= 0 ? call.step : -1,
          .serial = number,
          .parent = number - 1,
          .number = number};
}

Pass read_pass(Reader& in) {
  const auto pass = in.get<Pass>();
  if (pass.since < 0 || pass.left < pass.since || pass.repeated < -1 || pass.serial == 0)
    throw Malformed(
        fmt::format("pass {} is from step {} back to step {}", pass.serial, pass.left, pass.since));
  return pass;
}

}  // namespace

LoggedCall read_logged_call(Reader& in, std::size_t names) {
  LoggedCall call{read_name_index(in, names), in.get<std::int64_t>(), in.get<double>()};
  if (call.step < 0) throw Malformed(fmt::format("a step is {}", call.step));
  if (!std::isfinite(call.time)) throw Malformed(fmt::format("a time is {}", call.time));
  const auto flags =
      in.choice<std::uint8_t>(commits | has_plain_pass | has_dropped | has_pass, "flag");
  call.commit = (flags & commits) != 0;
  if ((flags & has_plain_pass) != 0) call.pass = read_plain_pass(in, call);
  if ((flags & has_dropped) != 0) call.dropped_through = read_later_step(in, call);
  if ((flags & has_pass) != 0) call.pass = read_pass(in);
  call.values = in.blob();
  return call;
}

std::size_t begin_logged_call(Writer& out, const LoggedCall& call) {
  out.put<std::uint32_t>(call.phase);
  out.put<std::int64_t>(call.step);
  out.put<double>(call.time);
  out.put<std::uint8_t>((call.commit ? commits : 0) | (call.pass != Pass{} ? has_pass : 0) |
                        (call.dropped_through >= 0 ? has_dropped : 0));
  if (call.dropped_through >= 0) out.put<std::int64_t>(call.dropped_through);
  if (call.pass != Pass{}) out.put<Pass>(call.pass);
  out.put<std::uint64_t>(0);
  return out.size();
}

void end_logged_call(Writer& out, std::size_t values_start) {
  out.overwrite<std::uint64_t>(values_start - sizeof(std::uint64_t), out.size() - values_start);
}

Bytes encode_log_frame(RoundId id, std::uint64_t follows, std::string_view names,
                       std::string_view calls) {
  Writer lead;
  lead.put<std::uint64_t>(follows);
  return encode_contribution({.id = id, .call = {.kind = CallKind::log}},
                             {lead.view(), names, calls});
}

void write_log_names(Writer& out, const std::vector<std::string_view>& names) {
  out.count(names.size());
  for (const std::string_view name : names) out.text(name);
}

LogBatch decode_log_batch(Bytes encoded) {
  LogBatch batch;
  batch.encoded = std::move(encoded);
  Reader in(batch.encoded.view());
  batch.follows = in.get<std::uint64_t>();
  batch.names.resize(in.count(4, 2 * limits::keys));
  for (std::string_view& name : batch.names) name = in.text(limits::name_bytes);
  while (!in.done()) {
    const LoggedCall call = read_logged_call(in, batch.names.size());
    for (Reader values(call.values); !values.done(); skip_partial(values)) {
      read_name_index(values, batch.names.size());
    }
    batch.calls.push_back(call);
  }
  return batch;
}

}  // namespace gatherd::proto
