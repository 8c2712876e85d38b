#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/malformed.h"
#include "gatherd/shape.h"

namespace gatherd::proto {

/// Takes the wire's primitives from the front of a buffer. Throws `Malformed`, never reads past
/// the end, and needs no alignment.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T get() {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_same_v<T, bool>);
    T value;
    std::memcpy(&value, raw(sizeof(T)).data(), sizeof(T));
    return value;
  }

  /// One byte that must not exceed `last`.
  template <class Enum>
  Enum choice(Enum last, std::string_view what) {
    const auto code = get<std::uint8_t>();
    if (code > static_cast<std::uint8_t>(last)) throw_unknown(what, code);
    return static_cast<Enum>(code);
  }

  bool flag() { return choice(true, "flag"); }

  /// The number of items that follow, each of at least `item_bytes`. The check keeps a false
  /// count from causing a large allocation.
  std::size_t count(std::size_t item_bytes, std::size_t most = UINT32_MAX) {
    const std::size_t count = get<std::uint32_t>();
    if (count > most || count * item_bytes > rest_.size()) throw_count(count, most);
    return count;
  }

  std::string_view raw(std::uint64_t size) {
    if (size > rest_.size()) throw_cut_off(size);
    const std::string_view taken(rest_.data(), size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t varint();
  std::string_view text(std::size_t max_bytes) {
    const std::string_view text = raw(count(1, max_bytes));
    if (!text.empty()) require_utf8(text);
    return text;
  }
  /// For text that this process wrote itself.
  std::string_view trusted_text() { return raw(get<std::uint32_t>()); }
  std::string_view blob() { return raw(get<std::uint64_t>()); }
  /// Its `element_count()` has a value.
  Shape shape();

  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool done() const { return rest_.empty(); }
  void expect_end() const;

 private:
  static void require_utf8(std::string_view text);
  [[noreturn]] static void throw_unknown(std::string_view what, unsigned code);
  [[noreturn]] void throw_count(std::size_t count, std::size_t most) const;
  [[noreturn]] void throw_cut_off(std::uint64_t size) const;

  std::string_view rest_;
};

}  // namespace gatherd::proto
