#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// TensorBoard's files: protobuf `Event`s, each framed by its length and two checksums. The five
/// fields in use are written by hand, as linking protobuf beside a trainer's own copy is a hazard.
namespace gatherd::record::events {

/// Appends the record that starts a file.
void append_version(std::string& file, double time);

/// Appends one point to the encoded `values` of a summary.
void append_scalar(std::string& values, std::string_view tag_prefix, std::string_view key,
                   double value);

/// Appends a record with that summary.
void append_summary(std::string& file, double time, std::int64_t step, std::string_view values);

}  // namespace gatherd::record::events
