#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gatherd/value.h"

namespace gatherd {

struct JsonOptions {
  std::size_t max_depth = 32;
  bool allow_comments = false;
};

/// Throws `Malformed`, with the line and column. An integer stays an integer, or is an error if
/// it does not fit in int64. A repeated key stays repeated.
Value parse_json(std::string_view text, const JsonOptions& options = {});

/// Appends one line's worth of JSON. Non-finite numbers become the strings "NaN", "Infinity" and
/// "-Infinity". The value must hold no `Bytes` or `Array`, and only strings as keys.
void append_json(std::string& out, const Value& value);
void append_json(std::string& out, const Dict& dict);
std::string to_json(const Value& value);

/// That string for a number that is not finite. Empty for any other.
std::string_view nonfinite_name(double number);
/// The number that one of those three strings stands for. Empty for any other value.
std::optional<double> nonfinite_named(const Value& value);

/// Typed access to a JSON object's members. Throws `Malformed`, naming the member.
class JsonFields {
 public:
  /// `object` must outlive this.
  explicit JsonFields(const Value& object);

  /// False also for a member that is null.
  [[nodiscard]] bool has(std::string_view key) const;
  [[nodiscard]] std::int64_t integer(std::string_view key, std::int64_t min = 0,
                                     std::int64_t max = INT64_MAX) const;
  [[nodiscard]] double number(std::string_view key) const;

  // An absent member reads as false or empty in these.
  [[nodiscard]] bool flag(std::string_view key) const;
  [[nodiscard]] std::string text(std::string_view key, std::size_t max_bytes = SIZE_MAX) const;
  [[nodiscard]] const List& list(std::string_view key) const;
  [[nodiscard]] const Dict& dict(std::string_view key) const;

 private:
  template <class T>
  const T& member_or_empty(std::string_view key, std::string_view wanted) const;

  const Dict* object_;
};

}  // namespace gatherd
