#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

/// The state of the double of the CUDA runtime.
namespace gatherd::test::gpu {

/// A place in a stream, which is reached once all before it has run.
struct Mark {
  bool reached = false;
  /// On the device's clock.
  double seconds = 0;
};

struct Event {
  int device = 0;
  bool timed = false;
  /// That of its latest record. Null if there was none.
  std::shared_ptr<Mark> mark{};
};

/// A kernel, or the record of an event, or a wait for one. An event is looked up when this is
/// queued.
struct Node {
  std::function<void()> run{};
  double seconds = 0;
  Event* records = nullptr;
  Event* waits_for = nullptr;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> objects;
};

struct Stream {
  struct Queued {
    Node node;
    std::vector<std::shared_ptr<Mark>> after;
    std::shared_ptr<Mark> end;
    std::chrono::steady_clock::time_point due;
    /// Null unless it is a replay's.
    std::shared_ptr<Graph> graph;
  };

  int device = 0;
  bool blocking = false;
  bool stalled = false;
  double seconds = 0;
  std::deque<Queued> queue{};
  std::shared_ptr<Graph> capture{};
  bool is_of_other_context = false;
};

struct Allocation {
  std::size_t bytes;
  /// -1 for pinned memory.
  int device;
  std::unique_ptr<char[]> owned;
};

struct Fault {
  cudaError_t error;
  int skipped;
  int times;
};

class Machine {
 public:
  /// The machine, locked for as long as this lives.
  class Access {
   public:
    Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

    Machine* operator->() const { return &machine_; }
    [[nodiscard]] static bool is_held();

   private:
    Machine& machine_;
  };

  /// Understands the handles of the default streams.
  Stream& stream_of(void* handle);
  void* new_stream(int device, bool blocking);
  /// Adds it to the stream, or to the graph that the stream captures.
  void submit(Stream& stream, Node node, std::shared_ptr<Graph> of_graph = nullptr);
  /// Runs what can run: all of it, or what is due.
  void run(bool all);

  [[nodiscard]] bool any_captures(bool only_blocking) const;
  [[nodiscard]] const Allocation* allocation_at(const void* address) const;
  void* allocate(std::size_t bytes, int device);
  /// The error that this call is to fail with, if any.
  cudaError_t fault_of(const std::string& function);
  void violate(const std::string& what) { violations += what + "\n"; }

  int allowed_device = 0;
  std::string violations;
  std::size_t launches = 0;
  std::size_t allocations = 0;
  std::map<std::string, Fault> faults;
  std::map<std::pair<void*, std::thread::id>, std::unique_ptr<Stream>> streams;
  std::map<const char*, Allocation> memory;
  std::deque<Event> events;
  std::map<void*, std::shared_ptr<Graph>> graphs;

 private:
  static bool run_next(Stream& stream, bool all);

  std::mutex mutex_;
};

}  // namespace gatherd::test::gpu
