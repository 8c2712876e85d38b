#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "gatherd/bytes.h"
#include "gatherd/shape.h"

namespace gatherd::proto {

static_assert(std::endian::native == std::endian::little, "the codec copies numbers as they are");

/// Appends the wire's primitives to a buffer. `clear` keeps the memory.
class Writer {
 public:
  Writer() = default;
  explicit Writer(std::size_t capacity) { reserve(capacity); }
  Writer(Writer&& other) noexcept { *this = std::move(other); }
  Writer& operator=(Writer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, 0);
    return *this;
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() = default;

  /// `T` is never deduced, so that each field's width stands where it is written.
  template <class T>
  void put(std::type_identity_t<T> value) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::memcpy(extend(sizeof(T)), &value, sizeof(T));
  }

  template <class T>
  void overwrite(std::size_t offset, std::type_identity_t<T> value) {
    std::memcpy(memory_.get() + offset, &value, sizeof(T));
  }

  void count(std::size_t count) { put<std::uint32_t>(static_cast<std::uint32_t>(count)); }

  /// Seven bits in a byte, the lowest first. The top bit says that more follow.
  void varint(std::uint64_t number) {
    for (; number >= 0x80; number >>= 7U)
      put<std::uint8_t>(static_cast<std::uint8_t>(number | 0x80U));
    put<std::uint8_t>(static_cast<std::uint8_t>(number));
  }

  void raw(std::string_view bytes) {
    if (!bytes.empty()) std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
  }

  void text(std::string_view text) {
    count(text.size());
    raw(text);
  }

  void blob(std::string_view bytes) {
    put<std::uint64_t>(bytes.size());
    raw(bytes);
  }

  void shape(const Shape& shape) {
    count(shape.size());
    for (const std::int64_t extent : shape) put<std::int64_t>(extent);
  }

  void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    auto larger = std::make_unique_for_overwrite<char[]>(capacity);
    std::copy_n(memory_.get(), size_, larger.get());
    memory_ = std::move(larger);
    capacity_ = capacity;
  }

  void clear() { size_ = 0; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] std::string_view view() const { return {memory_.get(), size_}; }

  [[nodiscard]] Bytes finish() && {
    const std::string_view written = view();
    size_ = capacity_ = 0;
    return {std::shared_ptr<const char[]>(std::move(memory_)), written};
  }

  /// Returns where that many more bytes go.
  char* extend(std::size_t size) {
    if (capacity_ - size_ < size) [[unlikely]]
      grow_by(size);
    return memory_.get() + std::exchange(size_, size_ + size);
  }

 private:
  /// Apart, so that `extend` is small enough to be inlined.
  [[gnu::noinline]] void grow_by(std::size_t size) {
    constexpr std::size_t smallest = 256;
    reserve(std::max({size_ + size, 2 * capacity_, smallest}));
  }

  std::unique_ptr<char[]> memory_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace gatherd::proto
