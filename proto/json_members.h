#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "base/json.h"
#include "base/malformed.h"
#include "base/text.h"
#include "proto/messages.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {

/// A longer text is cut when it is written. When it is read, it is refused unless `cuts` is set.
struct TextLimit {
  std::size_t bytes = limits::name_bytes;
  bool cuts = false;
};

/// The first of an enum's `names` also stands for one that is not known.
template <class Enum>
Enum value_named(std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  return static_cast<Enum>(found == names.end() ? 0 : found - names.begin());
}

/// A struct that travels as a JSON object has one function `members(io, subject)`, which lists the
/// key and the limits of each member. This goes through that list, either to write or to read.
class JsonMembers {
 public:
  static Dict write(auto subject) {
    JsonMembers io(nullptr);
    members(io, subject);
    return std::move(io.written_);
  }

  /// Throws `Malformed`, which names the member.
  template <class T>
  static T read(const JsonFields& source) {
    T subject{};
    JsonMembers io(&source);
    members(io, subject);
    return subject;
  }

  [[nodiscard]] bool reads() const { return source_ != nullptr; }

  /// It is always written, and keeps its default if the object lacks it.
  void operator()(std::string_view key, auto& member, const auto&... limit) {
    if (!reads() || source_->has(key)) carry(key, member, limit...);
  }
  /// A number that the object must have.
  void required(std::string_view key, auto& member, auto... bounds) {
    carry(key, member, bounds...);
  }
  /// It is not written while it is false or empty.
  void if_set(std::string_view key, auto& member, const auto&... limit) {
    if (reads() || is_set(member)) (*this)(key, member, limit...);
  }

 private:
  explicit JsonMembers(const JsonFields* source) : source_(source) {}

  static bool is_set(const auto& member) { return static_cast<bool>(member); }
  static bool is_set(const std::ranges::range auto& member) { return !member.empty(); }

  void carry(std::string_view key, bool& flag) {
    if (!reads()) return written_.append(key, flag);
    flag = source_->flag(key);
  }
  void carry(std::string_view key, std::string& text, TextLimit limit = {}) {
    if (!reads()) return written_.append(key, clip(text, limit.bytes));
    text = limit.cuts ? clip(source_->text(key), limit.bytes) : source_->text(key, limit.bytes);
  }
  template <std::integral T>
  void carry(std::string_view key, T& number, std::int64_t min = 0, std::int64_t max = INT64_MAX) {
    if (!reads()) return written_.append(key, number);
    number = static_cast<T>(source_->integer(key, min, max));
  }
  void carry(std::string_view key, Milliseconds& time, std::int64_t min = 0) {
    if (!reads()) return written_.append(key, time.count());
    time = Milliseconds(source_->integer(key, min, longest_wait.count()));
  }
  template <class Enum, std::size_t count>
  void carry(std::string_view key, Enum& choice, const std::array<std::string_view, count>& names) {
    if (!reads()) return written_.append(key, names[static_cast<std::size_t>(choice)]);
    choice = value_named<Enum>(source_->text(key), names);
  }
  void carry(std::string_view key, std::vector<std::string>& texts) {
    if (!reads()) return written_.append(key, List(texts.begin(), texts.end()));
    for (const Value& text : source_->list(key)) {
      if (!text.is<std::string>()) throw Malformed(fmt::format("\"{}\" must hold strings", key));
      texts.push_back(text.as<std::string>());
    }
  }
  void carry(std::string_view key, Dict& dict) {
    if (!reads()) return written_.append(key, dict);
    dict = source_->dict(key);
  }
  template <class T>
  void carry(std::string_view key, std::optional<T>& member, const auto&... limit) {
    carry(key, member ? *member : member.emplace(), limit...);
  }
  template <class T>
    requires std::is_aggregate_v<T>
  void carry(std::string_view key, T& nested) {
    if (!reads()) return written_.append(key, write(nested));
    nested = read<T>(JsonFields(Value(source_->dict(key))));
  }

  const JsonFields* source_;
  Dict written_;
};

}  // namespace gatherd::proto
