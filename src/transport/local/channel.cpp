#include "transport/local/channel.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/wire_limits.h"

namespace gatherd::transport {
namespace {

using Length = std::uint32_t;

constexpr std::uint32_t for_input = 1;
constexpr std::uint32_t for_room = 2;
constexpr std::size_t most_waiting_frames = 8 * limits::groups_per_rank;

Circle ring_of(std::span<char> memory, Channel::End writer) {
  const std::size_t size = (memory.size() - Channel::head_bytes) / 2;
  return Circle(
      memory.subspan(Channel::head_bytes + (writer == Channel::End::chief ? size : 0), size));
}

/// On the lower half of the count.
void futex(const std::atomic<std::uint64_t>& count, int operation, std::uint32_t value,
           const timespec* timeout) {
  syscall(SYS_futex, &count, operation, value, timeout);
}

}  // namespace

Channel::Channel(std::span<char> memory, End end)
    : own_(reinterpret_cast<Head*>(memory.data())[end == End::chief ? 1 : 0]),
      other_(reinterpret_cast<Head*>(memory.data())[end == End::chief ? 0 : 1]),
      out_(ring_of(memory, end)),
      in_(ring_of(memory, end == End::chief ? End::worker : End::chief)) {}

void Channel::send(const Bytes& frame) {
  if (is_broken_ || frame.size() > limits::frame_bytes || waiting_.size() == most_waiting_frames)
    return;
  if (!waiting_.empty() || !write_some(frame.view())) waiting_.push_back(frame);
}

bool Channel::write_some(std::string_view frame) {
  if (room_ < sizeof(Length) + frame.size()) {
    const std::uint64_t unread = written_ - other_.read.load();
    is_broken_ = is_broken_ || unread > out_.size();
    room_ = is_broken_ ? 0 : out_.size() - unread;
  }
  if (room_ < (sent_ ? 1 : sizeof(Length))) return false;
  const auto put = [&](std::string_view bytes) {
    out_.write(written_, bytes);
    written_ += bytes.size();
    room_ -= bytes.size();
    return bytes.size();
  };
  const auto length = static_cast<Length>(frame.size());
  if (!sent_) put({reinterpret_cast<const char*>(&length), sizeof(length)});
  const std::size_t before = sent_.value_or(0);
  const std::size_t after = before + put(frame.substr(before, room_));
  sent_ = after < frame.size() ? std::optional(after) : std::nullopt;
  own_.written.store(written_);
  wake_other_for(for_input);
  if (other_.naps.load() != 0 && other_.naps.exchange(0) != 0)
    futex(own_.written, FUTEX_WAKE, 1, nullptr);
  return !sent_;
}

void Channel::flush() {
  while (!waiting_.empty() && write_some(waiting_.front().view())) waiting_.pop_front();
}

std::optional<Bytes> Channel::receive() {
  flush();
  std::uint64_t unread = other_.written.load() - read_;
  if (is_broken_ || unread == 0) return std::nullopt;
  is_broken_ = unread > in_.size() || (!partial_ && unread < sizeof(Length));
  const auto take = [&](void* into, std::size_t count) {
    in_.read(read_, static_cast<char*>(into), count);
    read_ += count;
    unread -= count;
    return count;
  };
  if (!is_broken_ && !partial_) {
    Length length = 0;
    take(&length, sizeof(length));
    is_broken_ = length > limits::frame_bytes;
    if (!is_broken_) partial_ = std::make_shared_for_overwrite<char[]>(std::max<Length>(length, 1));
    partial_size_ = length;
    received_ = 0;
  }
  if (is_broken_) return std::nullopt;
  received_ += take(partial_.get() + received_, std::min(unread, partial_size_ - received_));
  own_.read.store(read_);
  wake_other_for(for_room);
  if (received_ < partial_size_) return std::nullopt;
  const std::string_view frame(partial_.get(), partial_size_);
  return Bytes(std::move(partial_), frame);
}

void Channel::wake_other_for(std::uint32_t reason) {
  if ((other_.wakes_for.load() & reason) != 0 && other_.wakes_for.exchange(0) != 0)
    owes_wake_up_ = true;
}

void Channel::nap(std::uint64_t taken, std::chrono::microseconds longest) const {
  const timespec timeout{longest.count() / 1'000'000, longest.count() % 1'000'000 * 1000};
  own_.naps.store(1);
  futex(other_.written, FUTEX_WAIT, static_cast<std::uint32_t>(taken), &timeout);
  own_.naps.store(0, std::memory_order_relaxed);
}

bool Channel::prepare_to_sleep() {
  own_.wakes_for.store(for_input | (waiting_.empty() ? 0 : for_room));
  return !has_work();
}

}  // namespace gatherd::transport
