#include "record/writing/event_format.h"

#include <isa-l/crc.h>

#include <array>
#include <bit>
#include <cstring>
#include <numeric>

namespace gatherd::record::events {
namespace {

// A field's number times 8, plus its wire type.
constexpr char event_time = 0x09;
constexpr char event_step = 0x10;
constexpr char event_version = 0x1A;
constexpr char event_summary = 0x2A;
constexpr char summary_value = 0x0A;
constexpr char value_tag = 0x0A;
constexpr char value_scalar = 0x15;
constexpr char value_histogram = 0x2A;
constexpr char value_tensor = 0x42;
constexpr char value_metadata = 0x4A;
constexpr char histogram_min = 0x09;
constexpr char histogram_max = 0x11;
constexpr char histogram_count = 0x19;
constexpr char histogram_limits = 0x32;
constexpr char histogram_counts = 0x3A;
constexpr char tensor_type = 0x08;
constexpr char tensor_shape = 0x12;
constexpr char tensor_string = 0x42;
constexpr char metadata_plugin = 0x0A;
constexpr char plugin_name = 0x0A;

std::uint32_t masked_crc(std::string_view bytes) {
  const std::uint32_t crc =
      crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())),
                  static_cast<int>(bytes.size()), ~0U);
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

template <class Number>
void append_fixed(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void append_varint(std::string& out, char field, std::uint64_t number) {
  out += field;
  for (; number >= 0x80; number >>= 7U) out += static_cast<char>(number | 0x80U);
  out += static_cast<char>(number);
}

std::string nested(char field, std::string_view content) {
  std::string out;
  append_varint(out, field, content.size());
  return out.append(content);
}

std::string_view packed(std::span<const double> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}

std::string without_markup(std::string_view text) {
  if (text.find_first_of("\n\r\t\\`*_[]<>&#|~") == std::string_view::npos) return std::string(text);
  std::string block = "    ";
  for (std::size_t i = 0; i < text.size(); ++i) {
    block += text[i];
    if (text[i] == '\n' || (text[i] == '\r' && !text.substr(i).starts_with("\r\n")))
      block += "    ";
  }
  return block;
}

void append_event(std::string& file, double time, std::int64_t step, char field,
                  std::string_view content) {
  std::string event(1, event_time);
  event.reserve(content.size() + 32);
  append_fixed(event, time);
  append_varint(event, event_step, static_cast<std::uint64_t>(step));
  append_varint(event, field, content.size());
  event += content;
  append_fixed<std::uint64_t>(file, event.size());
  append_fixed(file, masked_crc(std::string_view(file).substr(file.size() - 8)));
  file += event;
  append_fixed(file, masked_crc(event));
}

}  // namespace

// Under version 1 a step that goes back erases the later points of its own tags. Under version 2
// the Python loader would keep them, or else erase those of every phase.
void append_version(std::string& file, double time) {
  append_event(file, time, 0, event_version, "brain.Event:1");
}

void append_scalar(std::string& values, std::string_view tag_prefix, std::string_view key,
                   double value) {
  const std::size_t tag_size = tag_prefix.size() + key.size();
  const std::size_t size_bytes = (std::bit_width(tag_size | 1U) + 6) / 7;
  append_varint(values, summary_value, 1 + size_bytes + tag_size + 1 + sizeof(float));
  append_varint(values, value_tag, tag_size);
  values.append(tag_prefix).append(key) += value_scalar;
  append_fixed(values, static_cast<float>(value));
}

void append_histogram(std::string& values, std::string_view tag, std::span<const double> edges,
                      std::span<const double> counts) {
  std::string histogram;
  for (const auto& [field, number] :
       {std::pair(histogram_min, edges.front()), std::pair(histogram_max, edges.back()),
        std::pair(histogram_count, std::accumulate(counts.begin(), counts.end(), 0.0))}) {
    append_fixed(histogram += field, number);
  }
  histogram +=
      nested(histogram_limits, packed(edges.subspan(1))) + nested(histogram_counts, packed(counts));
  values += nested(summary_value, nested(value_tag, tag) + nested(value_histogram, histogram));
}

void append_text(std::string& values, std::string_view tag, std::string_view text) {
  constexpr std::uint64_t string_type = 7;
  std::string tensor;
  append_varint(tensor, tensor_type, string_type);
  tensor += nested(tensor_shape, {}) + nested(tensor_string, without_markup(text));
  values += nested(summary_value, nested(value_tag, tag) + nested(value_tensor, tensor) +
                                      nested(value_metadata,
                                             nested(metadata_plugin, nested(plugin_name, "text"))));
}

void append_summary(std::string& file, double time, std::int64_t step, std::string_view values) {
  append_event(file, time, step, event_summary, values);
}

}  // namespace gatherd::record::events
