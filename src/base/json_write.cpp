// Written by hand because nlohmann_json turns NaN into null and needs a tree of its own per row.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/json.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "gatherd/error.h"

namespace gatherd {
namespace {

template <class Number>
std::string_view append_digits(std::string& out, Number number) {
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  const auto size = static_cast<std::size_t>(end - digits.data());
  out.append(digits.data(), size);
  return std::string_view(out).substr(out.size() - size);
}

void append_real(std::string& out, double number) {
  if (!std::isfinite(number)) {
    out.append("\"").append(nonfinite_name(number)).append("\"");
  } else if (std::ranges::none_of(append_digits(out, number),
                                  [](char c) { return c == '.' || c == 'e'; })) {
    out += ".0";
  }
}

void append_text(std::string& out, std::string_view text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  out += '"';
  if (std::ranges::all_of(text, plain)) {
    out += text;
  } else {
    std::string escaped;
    for (const char byte : clip(text, SIZE_MAX)) {
      if (byte == '"' || byte == '\\') escaped += '\\';
      escaped += byte;
    }
    // For valid UTF-8 its escapes are JSON's, and they keep a terminal safe from `cat`.
    out += printable(escaped);
  }
  out += '"';
}

void append_items(std::string& out, const List& items) {
  out += '[';
  for (const Value& item : items) {
    if (&item != items.data()) out += ',';
    append_json(out, item);
  }
  out += ']';
}

}  // namespace

void append_json(std::string& out, const Dict& dict) {
  out += '{';
  for (const Dict::Item& item : dict) {
    if (&item != dict.begin()) out += ',';
    append_text(out, item.first.as<std::string>());
    out += ':';
    append_json(out, item.second);
  }
  out += '}';
}

void append_json(std::string& out, const Value& value) {
  value.visit(Overloaded{
      [&](None) { out += "null"; },
      [&](bool flag) { out += flag ? "true" : "false"; },
      [&](std::int64_t number) { append_digits(out, number); },
      [&](double number) { append_real(out, number); },
      [&](const std::string& text) { append_text(out, text); },
      [&](const List& list) { append_items(out, list); },
      [&](const Tuple& tuple) { append_items(out, tuple.items); },
      [&](const Dict& dict) { append_json(out, dict); },
      [&](const auto& /*binary*/) {
        throw InvalidArgument(fmt::format("JSON cannot hold {}", value.type_name()));
      },
  });
}

std::string_view nonfinite_name(double number) {
  if (std::isfinite(number)) return {};
  if (std::isnan(number)) return "NaN";
  return number > 0 ? "Infinity" : "-Infinity";
}

std::optional<double> nonfinite_named(const Value& value) {
  if (!value.is<std::string>()) return std::nullopt;
  if (value == "NaN") return std::nan("");
  if (value == "Infinity") return HUGE_VAL;
  return value == "-Infinity" ? std::optional(-HUGE_VAL) : std::nullopt;
}

std::string to_json(const Value& value) {
  std::string text;
  append_json(text, value);
  return text;
}

}  // namespace gatherd
