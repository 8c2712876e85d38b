#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/writer.h"
#include "tensor/cuda/plan.h"

namespace gatherd::tensor::gpu {

/// The values of one call that lie on one stream: first their plan, and later their results.
class DeviceCall {
 public:
  /// Starts over, and keeps the memory.
  void reset(int device, void* stream);

  // The operands are as for `Plan::add_reduction`.

  /// Consecutive reductions with one name, reducer and domain become one result.
  void add_reduction(std::string_view name, Reducer reducer, std::uint32_t replicas,
                     const Operands& operands);
  /// There is nothing to reduce, so the operands are copied out and the host makes the cells.
  void add_elementwise(std::string_view name, Reducer reducer, std::uint32_t replicas,
                       const Operands& operands);
  /// Makes `values()` these elements and nothing else.
  void add_copy(const TensorView& view, std::int64_t first, std::int64_t count);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] void* stream() const { return stream_; }
  [[nodiscard]] std::size_t value_count() const { return values_.size(); }
  [[nodiscard]] std::string_view first_name() const { return name_of(values_.front()); }
  Plan& plan() { return plan_; }

  /// Reads the results out of the slot's host memory.
  void complete(const char* host);
  void fail(std::string reason);

  [[nodiscard]] bool ready() const { return ready_.load(std::memory_order_acquire); }
  // Only once it is ready:
  /// Pairs of a name and a partial.
  [[nodiscard]] std::string_view values() const { return results_.view(); }
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  struct Wanted {
    std::size_t name_offset;
    std::size_t name_size;
    Reducer reducer;
    Domain domain;
    std::uint32_t replicas;
    bool elementwise;
    /// Into the plan's outputs, or into `elementwise_`.
    std::size_t index;
  };

  struct Packed {
    /// Dense and on the host, but without its address.
    std::optional<TensorView> view;
    std::optional<std::size_t> offset;
    std::uint64_t constant = 0;
  };

  Wanted& add_wanted(std::string_view name, Reducer reducer, std::uint32_t replicas, DType dtype);
  [[nodiscard]] std::string_view name_of(const Wanted& wanted) const {
    return std::string_view(names_).substr(wanted.name_offset, wanted.name_size);
  }
  [[nodiscard]] proto::Partial reduced(const Wanted& wanted, const char* host) const;
  [[nodiscard]] proto::Partial elementwise(const Wanted& wanted, const char* host) const;

  int device_ = 0;
  void* stream_ = nullptr;
  Plan plan_;
  std::string names_;
  std::vector<Wanted> values_;
  std::vector<std::array<Packed, operand_count>> elementwise_;
  std::size_t copied_bytes_ = 0;
  proto::Writer results_;
  std::string failure_;
  std::atomic<bool> ready_ = false;
};

}  // namespace gatherd::tensor::gpu
