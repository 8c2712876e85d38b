#include "transport/local/spool.h"

#include <array>
#include <bit>

#include "gatherd/error.h"

namespace gatherd::transport {

Spool::Spool(std::size_t least_bytes)
    : least_bytes_(least_bytes),
      memory_(os::make_shared_memory()),
      head_(os::Mapping::of_new(memory_, 0, sizeof(Head))) {}

std::unique_ptr<Spool> Spool::make(std::size_t least_bytes) {
  std::unique_ptr<Spool> spool(new Spool(least_bytes));
  if (!spool->head_ || !spool->move_to(least_bytes)) return nullptr;
  return spool;
}

bool Spool::append(std::initializer_list<std::string_view> pieces) {
  std::uint64_t needed = end_ - start_;
  for (const std::string_view piece : pieces) needed += piece.size();
  if (needed > circle_.size() && (needed > most_bytes || !move_to(std::bit_ceil(needed))))
    return false;
  for (const std::string_view piece : pieces)
    circle_.write(std::exchange(end_, end_ + piece.size()), piece);
  head().end.store(end_, std::memory_order_release);
  return true;
}

void Spool::release_before(std::uint64_t position) {
  constexpr int patience = 16;
  const bool is_oversized = circle_.size() > least_bytes_ && end_ - start_ < circle_.size() / 8;
  start_ = position;
  head().start.store(start_);
  times_oversized_ = is_oversized ? times_oversized_ + 1 : 0;
  if (times_oversized_ >= patience)
    move_to(std::max<std::size_t>(least_bytes_, std::bit_ceil(4 * (end_ - start_))));
}

bool Spool::move_to(std::size_t circle_bytes) {
  times_oversized_ = 0;
  os::Mapping body = os::Mapping::of_new(memory_, circle_bytes, circle_bytes);
  if (!body) return false;
  const Circle circle(body.bytes());
  for (std::uint64_t position = start_; position < end_;) {
    const std::span<char> run = circle_.run_at(position, end_ - position);
    circle.write(std::exchange(position, position + run.size()), {run.data(), run.size()});
  }
  head().circle_bytes.store(circle_bytes);
  const std::size_t old_bytes = std::exchange(circle_, circle).size();
  body_ = std::move(body);
  if (old_bytes > 0) os::give_back(memory_, old_bytes, old_bytes);
  return true;
}

std::string Spool::read(const os::Descriptor& memory) try {
  std::array<std::uint64_t, 3> head{};
  const std::string head_bytes = os::read_at(memory, 0, sizeof(head));
  std::memcpy(head.data(), head_bytes.data(), head_bytes.size());
  const auto [size, start, end] = head;
  if (!std::has_single_bit(size) || size > most_bytes || end - start > size ||
      !os::is_shared_memory(memory, 2 * size))
    return {};
  const std::uint64_t offset = start % size;
  const std::uint64_t in_a_row = std::min(end - start, size - offset);
  return os::read_at(memory, size + offset, in_a_row) +
         os::read_at(memory, size, end - start - in_a_row);
} catch (const Error&) {
  return {};
}

}  // namespace gatherd::transport
