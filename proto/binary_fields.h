#pragma once

#include <fmt/format.h>

#include <optional>

#include "base/text.h"
#include "proto/messages.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

/// A struct that travels in binary has one function `fields(io, subject)`, which lists its fields
/// in their order, with their limits. A `FieldWriter` and a `FieldReader` both go through that
/// list.
namespace gatherd::proto {

/// A `T`, or a constant one.
template <class Subject, class T>
concept Is = std::same_as<std::remove_const_t<Subject>, T>;

struct FieldWriter {
  Writer& out;

  void operator()(const auto&... all) { (put(all), ...); }
  /// A longer text is cut.
  void text(std::string_view text, std::size_t most_bytes) {
    if (text.empty() || (text.size() <= most_bytes && is_utf8(text))) return out.text(text);
    out.text(clip(text, most_bytes));
  }
  /// Numbers that the reader keeps within int64.
  void amounts(auto... all) { (out.put<std::uint64_t>(all), ...); }
  void choice(auto value, auto /*last*/, std::string_view /*what*/) { put(value); }
  void list(const auto& items, std::size_t /*least_item_bytes*/, std::size_t /*most*/) {
    out.count(items.size());
    for (const auto& item : items) put(item);
  }
  /// A flag that says whether it follows.
  void presence(const auto& optional) { put(optional.has_value()); }
  /// Whether the fields follow that a message may end without.
  static bool goes_on(bool has_more) { return has_more; }
  void last_if_any(const auto& optional) {
    if (optional) put(*optional);
  }
  static void require(bool /*holds*/, const char* /*complaint*/, auto... /*its numbers*/) {}

 private:
  template <class T>
  void put(const T& field) {
    if constexpr (std::is_scalar_v<T>) {
      out.put<T>(field);
    } else {
      fields(*this, field);
    }
  }
  void put(const std::string& name) { out.text(name); }
  void put(const Bytes& blob) { out.blob(blob.view()); }
  void put(Milliseconds time) { put(time.count()); }
  template <class T>
  void put(const std::optional<T>& number) {
    out.put<T>(number.value_or(-1));
  }
  template <class Key, class T>
  void put(const std::pair<Key, T>& entry) {
    (*this)(entry.first, entry.second);
  }
};

/// Fills a struct that has its defaults. Throws `Malformed`. Blobs share the memory of `frame`.
struct FieldReader {
  Reader in;
  const Bytes& frame;

  void operator()(auto&... all) { (get(all), ...); }
  void text(std::string& text, std::size_t most_bytes) {
    // Most of a contribution's texts are empty.
    if (const std::string_view found = in.text(most_bytes); !found.empty()) text = found;
  }
  void amounts(auto&... all) {
    ((all = std::min<std::uint64_t>(in.get<std::uint64_t>(), INT64_MAX)), ...);
  }
  void choice(auto& value, auto last, std::string_view what) { value = in.choice(last, what); }
  template <class T>
  void list(std::vector<T>& items, std::size_t least_item_bytes, std::size_t most) {
    items.resize(in.count(least_item_bytes, most));
    for (T& item : items) get(item);
  }
  template <class Key, class T, class Order>
  void list(std::map<Key, T, Order>& items, std::size_t least_item_bytes, std::size_t most) {
    for (std::size_t left = in.count(least_item_bytes, most); left > 0; --left) {
      Key key{};
      get(key);
      get(items[key]);
    }
  }
  void presence(auto& optional) {
    if (in.flag()) optional.emplace();
  }
  [[nodiscard]] bool goes_on(bool /*has_more*/) const { return !in.done(); }
  void last_if_any(auto& optional) {
    if (!in.done()) get(optional.emplace());
  }
  static void require(bool holds, const char* complaint, auto... numbers) {
    if (!holds) throw Malformed(fmt::format(fmt::runtime(complaint), numbers...));
  }

 private:
  template <class T>
  void get(T& field) {
    if constexpr (std::is_arithmetic_v<T>) {
      field = in.get<T>();
    } else {
      fields(*this, field);
    }
  }
  void get(bool& flag) { flag = in.flag(); }
  void get(std::string& name) { text(name, limits::name_bytes); }
  void get(Bytes& blob) { blob = frame.share(in.blob()); }
  void get(Milliseconds& time) {
    time = std::clamp(Milliseconds(in.get<std::int64_t>()), Milliseconds(0), longest_wait);
  }
  template <class T>
  void get(std::optional<T>& number) {
    if (const T found = in.get<T>(); found >= 0) number = found;
  }
};

}  // namespace gatherd::proto
