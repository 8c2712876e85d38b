#include "tests/cuda_double/machine.h"

#include <algorithm>
#include <cstring>

namespace gatherd::test::gpu {
namespace {

thread_local bool holds_machine = false;

Machine& the_machine() {
  static Machine& machine = *new Machine;
  return machine;
}

}  // namespace

Machine::Access::Access() : machine_(the_machine()) {
  machine_.mutex_.lock();
  holds_machine = true;
}

Machine::Access::~Access() {
  holds_machine = false;
  machine_.mutex_.unlock();
}

bool Machine::Access::is_held() { return holds_machine; }

Stream& Machine::stream_of(void* handle) {
  const auto number = reinterpret_cast<std::uintptr_t>(handle);
  const auto key = std::pair(number == 1 ? nullptr : handle,
                             number == 2 ? std::this_thread::get_id() : std::thread::id());
  auto& stream = streams[key];
  if (!stream) {
    if (number > 2) violate("a stream is used that does not exist");
    stream = std::make_unique<Stream>(Stream{.device = allowed_device, .blocking = true});
  }
  return *stream;
}

void* Machine::new_stream(int device, bool blocking) {
  auto stream = std::make_unique<Stream>(Stream{.device = device, .blocking = blocking});
  void* handle = stream.get();
  streams[{handle, {}}] = std::move(stream);
  return handle;
}

void Machine::submit(Stream& stream, Node node, std::shared_ptr<Graph> of_graph) {
  constexpr std::size_t launch_queue = 1024;
  constexpr std::chrono::microseconds delay{200};
  if (stream.capture) return stream.capture->nodes.push_back(std::move(node));
  const Stream* legacy = &stream_of(nullptr);
  if (&stream == legacy && any_captures(true))
    violate("work on the legacy stream breaks a capture");
  Stream::Queued work{std::move(node),
                      {},
                      std::make_shared<Mark>(),
                      std::chrono::steady_clock::now() + delay,
                      std::move(of_graph)};
  std::size_t queued = 0;
  for (const auto& [key, other] : streams) {
    queued += other->queue.size();
    const bool is_ordered =
        other.get() == legacy ? stream.blocking : &stream == legacy && other->blocking;
    if (is_ordered && !other->queue.empty()) work.after.push_back(other->queue.back().end);
  }
  if (queued == launch_queue) violate("the launch queue is full, which blocks the host");
  if (const Event* event = work.node.waits_for; event != nullptr && event->mark)
    work.after.push_back(event->mark);
  if (work.node.records != nullptr) work.node.records->mark = work.end;
  stream.queue.push_back(std::move(work));
}

bool Machine::run_next(Stream& stream, bool all) {
  if (stream.stalled || stream.queue.empty()) return false;
  Stream::Queued& work = stream.queue.front();
  if ((!all && std::chrono::steady_clock::now() < work.due) ||
      !std::ranges::all_of(work.after, &Mark::reached)) {
    return false;
  }
  if (work.node.run) work.node.run();
  for (const auto& mark : work.after) stream.seconds = std::max(stream.seconds, mark->seconds);
  stream.seconds += work.node.seconds;
  *work.end = {true, stream.seconds};
  stream.queue.pop_front();
  return true;
}

void Machine::run(bool all) {
  for (bool moved = true; std::exchange(moved, false);) {
    for (const auto& [key, stream] : streams) {
      while (run_next(*stream, all)) moved = true;
    }
  }
}

bool Machine::any_captures(bool only_blocking) const {
  return std::ranges::any_of(streams, [&](const auto& entry) {
    return entry.second->capture && (entry.second->blocking || !only_blocking);
  });
}

const Allocation* Machine::allocation_at(const void* address) const {
  const auto* byte = static_cast<const char*>(address);
  auto after = memory.upper_bound(byte);
  if (after == memory.begin()) return nullptr;
  const auto& [start, allocation] = *--after;
  return byte < start + allocation.bytes ? &allocation : nullptr;
}

void* Machine::allocate(std::size_t bytes, int device) {
  constexpr std::size_t most_poisoned = std::size_t{2} << 20U;
  auto owned = std::make_unique_for_overwrite<char[]>(bytes);
  char* start = owned.get();
  std::memset(start, 0xA5, std::min(bytes, most_poisoned));
  memory.insert_or_assign(start, Allocation{bytes, device, std::move(owned)});
  ++allocations;
  return start;
}

cudaError_t Machine::fault_of(const std::string& function) {
  const auto found = faults.find(function);
  if (found == faults.end()) return cudaSuccess;
  Fault& fault = found->second;
  return fault.skipped-- <= 0 && fault.times-- > 0 ? fault.error : cudaSuccess;
}

}  // namespace gatherd::test::gpu
