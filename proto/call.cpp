#include "proto/call.h"

#include <fmt/format.h>

#include <array>

#include "base/text.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

namespace gatherd::proto {

std::string_view name_of(CallKind kind) {
  static constexpr std::array<std::string_view, 14> names = {
      "log",         "barrier",   "reduce", "allreduce", "gather_metrics",  "gather",
      "allgather",   "broadcast", "merge",  "concat",    "average_batches", "allreduce_sparse",
      "local_group", "exchange"};
  return names[static_cast<std::size_t>(kind)];
}

std::string to_string(const Call& call) {
  if (call.arguments.empty() && !call.step && !call.root && call.tag.empty())
    return std::string(name_of(call.kind));
  std::string arguments = printable(call.arguments);
  const auto add = [&](const std::string& argument) {
    arguments += (arguments.empty() ? "" : ", ") + argument;
  };
  if (call.step) add(fmt::format("step={}, phase={}", *call.step, quote(call.phase)));
  if (call.root && call.kind != CallKind::gather_metrics) {
    add(fmt::format("{}={}", call.kind == CallKind::broadcast ? "src" : "dst", *call.root));
  }
  std::string text(name_of(call.kind));
  if (!arguments.empty()) text += "(" + arguments + ")";
  if (!call.tag.empty()) text += " " + quote(call.tag);
  return text;
}

void validate_name(std::string_view what, std::string_view text) {
  if (text.empty()) return;
  if (text.size() > limits::name_bytes) {
    throw InvalidArgument(
        fmt::format("{} has {} bytes; the limit is {}", what, text.size(), limits::name_bytes));
  }
  if (!is_utf8(text)) throw InvalidArgument(fmt::format("{} is not UTF-8", what));
}

void validate_step(std::int64_t step) {
  if (step < 0) throw InvalidArgument(fmt::format("step is {}, and must be 0 or more", step));
}

void validate(const Call& call) {
  validate_name("the tag", call.tag);
  validate_name("the phase", call.phase);
  validate_name("an argument", call.arguments);
  validate_step(call.step.value_or(0));
}

GroupId GroupSpec::id() const {
  if (name.empty() && ranks.empty()) return whole_job;
  Writer encoded;
  encoded.text(name);
  encoded.count(ranks.size());
  for (const Rank rank : ranks) encoded.put<Rank>(rank);
  std::uint64_t fnv1a = 0xCBF29CE484222325;
  for (const char byte : encoded.view()) {
    fnv1a = (fnv1a ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  }
  return fnv1a | (std::uint64_t{1} << 63U);
}

}  // namespace gatherd::proto
