#include "tensor/cuda/slot_ring.h"

namespace gatherd::tensor::gpu {
namespace {

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

SlotRing::SlotRing(const Capacity& capacity)
    : host_{capacity.host_bytes}, device_{capacity.device_bytes}, entries_(capacity.slots) {}

std::optional<std::size_t> SlotRing::Arena::place(std::size_t bytes) const {
  std::size_t begin = round_up(used_to, 256);
  if ((begin % size) + bytes > size) begin = round_up(begin, size);
  if (begin + bytes - used_from > size) return std::nullopt;
  return begin;
}

std::optional<SlotRing::Slot> SlotRing::take(std::size_t host_bytes, std::size_t device_bytes) {
  const auto host = host_.place(host_bytes);
  const auto device = device_.place(device_bytes);
  if (size() == entries_.size() || !host || !device) return std::nullopt;
  host_.used_to = *host + host_bytes;
  device_.used_to = *device + device_bytes;
  const std::size_t index = next_++ % entries_.size();
  entries_[index] = {host_.used_to, device_.used_to, false};
  return Slot{index, *host % host_.size, *device % device_.size};
}

void SlotRing::release(std::size_t index) {
  entries_[index].released = true;
  for (; size() > 0 && entries_[index_at(0)].released; ++oldest_) {
    host_.used_from = entries_[index_at(0)].host_end;
    device_.used_from = entries_[index_at(0)].device_end;
  }
  if (size() == 0) {
    host_ = {host_.size};
    device_ = {device_.size};
  }
}

}  // namespace gatherd::tensor::gpu
