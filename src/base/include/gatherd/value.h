#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gatherd/array.h"
#include "gatherd/bytes.h"

namespace gatherd {

class Value;

using None = std::monostate;
inline constexpr None none{};

using List = std::vector<Value>;

struct Tuple {
  List items;
};

/// Pairs in the order of insertion. Lookup takes linear time.
class Dict {
 public:
  using Item = std::pair<Value, Value>;

  Dict();
  Dict(std::initializer_list<Item> items);

  /// Does not check whether `key` is already there.
  void append(Value key, Value value);
  /// The same, made in its place.
  template <class Key, class T>
  void emplace(Key&& key, T&& value) {
    items_.emplace_back(std::forward<Key>(key), std::forward<T>(value));
  }
  void reserve(std::size_t count);

  /// Null if there is no such key.
  [[nodiscard]] const Value* find(const Value& key) const;
  /// Throws `InvalidArgument` if there is no such key.
  [[nodiscard]] const Value& at(const Value& key) const;

  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] bool empty() const;
  [[nodiscard]] const Item* begin() const;
  [[nodiscard]] const Item* end() const;

 private:
  std::vector<Item> items_;
};

/// An object that ranks of any language can exchange: `None`, `bool`, `std::int64_t`, `double`,
/// `std::string` (UTF-8), `Bytes`, `List`, `Tuple`, `Dict` or `Array`.
class Value {
 public:
  Value() = default;
  Value(None /*none*/) {}
  Value(std::same_as<bool> auto flag) : held_(flag) {}
  /// Throws `InvalidArgument` for an unsigned number beyond int64.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T number) : held_(static_cast<std::int64_t>(number)) {
    if constexpr (std::is_unsigned_v<T>) require_int64(number);
  }
  Value(std::floating_point auto number) : held_(static_cast<double>(number)) {}
  Value(const char* text) : held_(std::string(text)) {}
  Value(std::string_view text) : held_(std::in_place_type<std::string>, text) {}
  Value(std::string text) : held_(std::move(text)) {}
  Value(Bytes bytes) : held_(std::move(bytes)) {}
  Value(List list) : held_(std::move(list)) {}
  Value(Tuple tuple) : held_(std::move(tuple)) {}
  Value(Dict dict) : held_(std::move(dict)) {}
  Value(Array array) : held_(std::make_shared<const Array>(std::move(array))) {}

  /// Null unless the value is a `T`.
  template <class T>
  [[nodiscard]] const T* get_if() const {
    if constexpr (std::same_as<T, Array>) {
      const auto* boxed = std::get_if<BoxedArray>(&held_);
      return boxed != nullptr ? boxed->get() : nullptr;
    } else {
      return std::get_if<T>(&held_);
    }
  }

  template <class T>
  [[nodiscard]] bool is() const {
    return get_if<T>() != nullptr;
  }

  /// Throws `InvalidArgument` unless the value is a `T`.
  template <class T>
  [[nodiscard]] const T& as() const {
    const T* held = get_if<T>();
    if (held == nullptr) throw_wrong_type(Value(T{}).type_name());
    return *held;
  }

  /// A bool, an integer or a float as a double. Throws `InvalidArgument` for anything else.
  [[nodiscard]] double number() const;

  /// Short for `as<Dict>().at(key)`.
  [[nodiscard]] const Value& at(const Value& key) const;

  /// The type as Python names it, such as "tuple".
  [[nodiscard]] std::string_view type_name() const;

  /// Calls `visitor` with what the value holds.
  template <class Visitor>
  decltype(auto) visit(Visitor&& visitor) const {
    return std::visit(
        [&]<class T>(const T& held) -> decltype(auto) {
          if constexpr (std::same_as<T, BoxedArray>) {
            return visitor(*held);
          } else {
            return visitor(held);
          }
        },
        held_);
  }

  /// Equal types and contents.
  friend bool operator==(const Value& a, const Value& b);

 private:
  using BoxedArray = std::shared_ptr<const Array>;

  static void require_int64(std::uint64_t number);
  [[noreturn]] void throw_wrong_type(std::string_view wanted) const;

  std::variant<None, bool, std::int64_t, double, std::string, Bytes, List, Tuple, Dict, BoxedArray>
      held_;
};

inline Dict::Dict() = default;
inline std::size_t Dict::size() const { return items_.size(); }
inline bool Dict::empty() const { return items_.empty(); }
inline const Dict::Item* Dict::begin() const { return items_.data(); }
inline const Dict::Item* Dict::end() const { return items_.data() + items_.size(); }

bool operator==(const Tuple& a, const Tuple& b);
bool operator==(const Dict& a, const Dict& b);

/// Text for messages, in Python's notation, with control characters escaped.
std::string to_string(const Value& value);

}  // namespace gatherd
