#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/writer.h"
#include "tensor/cuda/plan.h"

namespace gatherd::tensor::gpu {

class ReplayedCall;

/// The two events around a timed section.
struct Interval {
  Event start;
  Event end;
};

/// The values of one call that lie on one stream: first their plan, and later their results.
class DeviceCall {
 public:
  /// Starts over, and keeps the memory.
  void reset(int device, void* stream, bool replayed = false);

  // The operands are as for `Plan::add_reduction`. `head` has the result's reducer and options.

  /// Consecutive reductions with one name, head and domain become one result.
  void add_reduction(std::string_view name, const proto::Partial& head, const Operands& operands,
                     std::uint64_t position = 0);
  /// There is nothing to reduce, so the operands are copied out and the host makes the cells.
  void add_elementwise(std::string_view name, const proto::Partial& head, const Operands& operands);
  /// Makes `values()` these elements and nothing else.
  void add_copy(const TensorView& view, std::int64_t first, std::int64_t count);
  /// Makes `values()` one use of a timer.
  void time(std::string_view name, std::shared_ptr<Interval> interval);
  /// Makes `values()` what the replays of `source` have added up.
  void take_from(std::shared_ptr<ReplayedCall> source);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] void* stream() const { return stream_; }
  [[nodiscard]] std::size_t value_count() const { return work_.values.size(); }
  [[nodiscard]] std::string_view first_name() const { return name_of(work_.values.front()); }
  void append_names_to(std::vector<std::string_view>& names) const {
    for (const Wanted& wanted : work_.values) names.push_back(name_of(wanted));
  }
  Plan& plan() { return work_.plan; }
  [[nodiscard]] const Plan& plan() const { return work_.plan; }
  [[nodiscard]] bool is_for_graph() const { return plan().replayed() && !source_; }
  // Null unless the call is of that kind.
  [[nodiscard]] const Interval* interval() const { return interval_.get(); }
  [[nodiscard]] const ReplayedCall* source() const { return source_.get(); }

  /// Reads the results out of the slot's host memory.
  void complete(const char* host);
  void complete_timer(double seconds);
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
    proto::Partial head;
    bool elementwise;
    /// Into the plan's outputs, or into `elementwise`.
    std::size_t index;
    /// By content, each tensor has an output of its own.
    std::uint32_t outputs = 1;
  };

  struct Packed {
    /// Dense and on the host, but without its address.
    std::optional<TensorView> view;
    std::optional<std::size_t> offset;
    std::uint64_t constant = 0;
  };

  struct Description {
    Plan plan;
    std::string names;
    std::vector<Wanted> values;
    /// In a plan that is replayed, the value's offset is that of its cells.
    std::vector<std::array<Packed, operand_count>> elementwise;
  };

  Wanted& add_wanted(std::string_view name, const proto::Partial& head, Domain domain);
  [[nodiscard]] std::string_view name_of(const Wanted& wanted) const {
    return std::string_view(work_.names).substr(wanted.name_offset, wanted.name_size);
  }
  [[nodiscard]] proto::Partial::State reduced(const Wanted& wanted, const char* host) const;
  [[nodiscard]] proto::Partial::State elementwise(const Wanted& wanted, const char* host) const;
  void add_result(const Wanted& wanted, proto::Partial::State state);
  void become_ready();

  int device_ = 0;
  void* stream_ = nullptr;
  Description work_;
  std::size_t copied_bytes_ = 0;
  std::shared_ptr<Interval> interval_;
  std::shared_ptr<ReplayedCall> source_;
  proto::Writer results_;
  std::string failure_;
  std::atomic<bool> ready_ = false;
};

}  // namespace gatherd::tensor::gpu
