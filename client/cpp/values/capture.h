#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/cpp/values/call_plan.h"
#include "client/cpp/values/measurement.h"
#include "proto/wire_limits.h"
#include "tensor/cuda/devices.h"

namespace gatherd::client {

using tensor::gpu::KeepWaiting;
using DeviceCalls = std::vector<std::shared_ptr<const tensor::gpu::DeviceCall>>;

/// Pairs of a name and a partial, some of which a GPU has yet to produce.
class CapturedValues {
 public:
  struct Pending {
    /// Where its results belong among the bytes.
    std::size_t offset;
    std::shared_ptr<const tensor::gpu::DeviceCall> call;
  };

  proto::Writer bytes;
  std::vector<Pending> pending;
  /// At least the size that it has once it is ready.
  std::size_t most_bytes = 0;

  /// Keeps the memory, unless it is a lot.
  void clear();
  void append(const CapturedValues& other);
  void redact_texts();

  [[nodiscard]] bool ready() const;
  void wait_until_ready(const KeepWaiting& keep_waiting) const;
  /// Only once it is ready.
  void write_to(proto::Writer& out) const;
  /// The keys that need nothing from a GPU.
  void write_host_keys_to(proto::Writer& out) const;
};

/// A call of `add` that a CUDA graph replays.
struct Replayed {
  std::shared_ptr<tensor::gpu::ReplayedCall> call;
  /// As in `CapturedValues`.
  std::size_t most_bytes;
};

/// Reads the metrics of one call: host tensors at once, and device tensors at `submit`. An `add`
/// that throws names the key and leaves the capture as it was.
class Capture {
 public:
  /// Starts over, and keeps the memory.
  void reset(std::size_t max_bytes);
  /// Tensors on a stream that is being captured then become `replayed()`, and are not refused.
  void allow_replay() { may_replay_ = true; }

  /// A name that `is_ascii` is not checked for valid UTF-8.
  void add_number(std::string_view name, double value, bool is_ascii = false) {
    begin_key(name, 0, is_ascii);
    proto::write_named_single(values_.bytes, name, proto::Reducer::mean, value);
  }
  /// It must be empty. A plan is small enough for any call.
  void add_numbers(const CallPlan& plan, std::span<const double> numbers) {
    plan.write_named(numbers, values_.bytes);
    values_.most_bytes = plan.most_bytes();
    keys_ = plan.size();
  }
  void add(std::string_view name, const Measurement& measurement);
  void add(std::string_view name, const proto::Partial& partial);
  void add_text(std::string_view name, std::string_view text);
  void add(const CapturedValues& earlier);
  /// Takes what its replays add up to, as of `submit`.
  void add(const Replayed& replayed);

  /// For values that only go to the record. Those of a collective must come back as they are.
  void redact_texts() {
    if (may_have_texts_) values_.redact_texts();
  }

  /// Memory for the caller of `add_numbers`.
  std::vector<double>& spare_numbers() { return spare_numbers_; }
  [[nodiscard]] std::size_t key_count() const { return keys_; }
  [[nodiscard]] bool may_have_rates() const { return may_have_rates_; }
  [[nodiscard]] bool has_device_work() const { return !unsubmitted_.empty(); }

  /// Launches the kernels. If a stream's cannot be, this throws after launching the others, and
  /// `unsubmitted_values()` are left out. With no `keep_waiting` it never waits for a slot.
  void submit(const KeepWaiting& keep_waiting);
  [[nodiscard]] std::size_t unsubmitted_values() const { return unsubmitted_values_; }

  /// Those of the last `submit`, also once `values()` are handed on.
  [[nodiscard]] const DeviceCalls& submitted() const { return submitted_; }

  CapturedValues& values() { return values_; }
  [[nodiscard]] const std::vector<Replayed>& replayed() const { return replayed_; }

 private:
  static constexpr std::size_t bytes_per_partial = 100;

  void begin_key(std::string_view name, std::size_t value_bytes, bool is_ascii = false) {
    unsigned seen_bits = 0;
    for (const char byte : is_ascii ? std::string_view() : name)
      seen_bits |= static_cast<unsigned char>(byte);
    const std::size_t bytes =
        values_.most_bytes + (2 * name.size()) + value_bytes + bytes_per_partial;
    if (seen_bits >= 0x80 || name.size() > limits::name_bytes || keys_ == limits::keys ||
        bytes > max_bytes_) [[unlikely]] {
      check_key(name, bytes);
    }
    values_.most_bytes = bytes;
    ++keys_;
  }
  void check_key(std::string_view name, std::size_t bytes) const;
  void reserve(std::size_t bytes);
  void add_valid(std::string_view name, const Measurement& measurement, proto::Partial& head);
  void write(std::string_view name, const proto::Partial& partial);
  void require_all_replayed() const;
  tensor::gpu::DeviceCall& call_on(const TensorView& view);

  CapturedValues values_;
  std::vector<double> spare_numbers_;
  std::vector<std::shared_ptr<tensor::gpu::DeviceCall>> unsubmitted_;
  DeviceCalls submitted_;
  std::vector<Replayed> replayed_;
  bool may_replay_ = false;
  bool may_have_rates_ = false;
  bool may_have_texts_ = false;
  std::size_t unsubmitted_values_ = 0;
  std::size_t keys_ = 0;
  std::size_t max_bytes_ = SIZE_MAX;
};

/// This thread's capture, so that a warm call allocates nothing. Nested uses each get their own.
class BorrowedCapture {
 public:
  explicit BorrowedCapture(std::size_t max_bytes = SIZE_MAX);
  BorrowedCapture(const BorrowedCapture&) = delete;
  BorrowedCapture& operator=(const BorrowedCapture&) = delete;
  ~BorrowedCapture();

  Capture& operator*() const { return *capture_; }
  Capture* operator->() const { return capture_.get(); }

 private:
  std::unique_ptr<Capture> capture_;
};

/// Rethrows the `Error` being handled, of the same type, with the key before its message.
[[noreturn]] void rethrow_for_key(std::string_view name);

}  // namespace gatherd::client
