#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

/// TensorBoard's files: protobuf `Event`s, each framed by its length and two checksums. The few
/// fields in use are written by hand, as linking protobuf beside a trainer's own copy is a hazard,
/// and conda-forge lacks protozero.
namespace gatherd::record::events {

/// Appends the record that starts a file.
void append_version(std::string& file, double time);

/// Appends one point to the encoded `values` of a summary.
void append_scalar(std::string& values, std::string_view tag_prefix, std::string_view key,
                   double value);

/// The same for a histogram with one more edge than counts.
void append_histogram(std::string& values, std::string_view tag, std::span<const double> edges,
                      std::span<const double> counts);

/// The same for a text. TensorBoard reads Markdown, so one that has any markup becomes a code
/// block.
void append_text(std::string& values, std::string_view tag, std::string_view text);

/// Appends a record with that summary.
void append_summary(std::string& file, double time, std::int64_t step, std::string_view values);

}  // namespace gatherd::record::events
