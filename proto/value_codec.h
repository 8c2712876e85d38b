#pragma once

#include "gatherd/metrics_info.h"
#include "gatherd/value.h"
#include "proto/reader.h"
#include "proto/writer.h"

namespace gatherd::proto {

/// Whether decoded arrays get aligned memory of their own, or point into the encoded bytes.
enum class Arrays : std::uint8_t { copy, share };

/// Throws `InvalidArgument` for what no peer would accept: deep nesting, text that is not UTF-8,
/// an array whose data does not fit its shape.
Bytes encode_value(const Value& value);
Bytes encode_dict(const Dict& dict);
void write_dict(Writer& out, const Dict& dict);
Value decode_value(const Bytes& encoded, Arrays arrays = Arrays::copy);

/// Throws `Malformed` for any other object. The array shares the encoded bytes.
Array decode_array(const Bytes& encoded);

Bytes encode_metrics_info(const MetricsInfo& info);
MetricsInfo decode_metrics_info(const Bytes& encoded);

}  // namespace gatherd::proto
