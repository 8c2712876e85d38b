#include "proto/log_batch.h"

#include <fmt/format.h>

#include <cmath>

#include "proto/codec.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

std::uint32_t read_name_index(Reader& in, const LogBatch& batch) {
  const auto index = in.get<std::uint32_t>();
  if (index >= batch.names.size()) {
    throw Malformed(fmt::format("a batch of {} names uses name {}", batch.names.size(), index));
  }
  return index;
}

}  // namespace

Bytes encode_log_frame(RoundId id, std::uint64_t follows, std::string_view names,
                       std::string_view calls) {
  Writer lead;
  lead.put<std::uint64_t>(follows);
  return encode({.id = id, .call = {.kind = CallKind::log}}, {lead.view(), names, calls});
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
    const LoggedCall call{.phase = read_name_index(in, batch),
                          .step = in.get<std::int64_t>(),
                          .time = in.get<double>(),
                          .commit = in.flag(),
                          .values = in.blob()};
    if (call.step < 0) throw Malformed(fmt::format("a step is {}", call.step));
    if (!std::isfinite(call.time)) throw Malformed(fmt::format("a time is {}", call.time));
    for (Reader values(call.values); !values.done(); skip_partial(values)) {
      read_name_index(values, batch);
    }
    batch.calls.push_back(call);
  }
  return batch;
}

}  // namespace gatherd::proto
