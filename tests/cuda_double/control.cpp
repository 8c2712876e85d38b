#include "tests/cuda_double/control.h"

#include <cstring>

#include "tensor/cuda/devices.h"
#include "tests/cuda_double/machine.h"

using gatherd::test::gpu::Machine;

void gpu_start_over(int device) {
  {
    const Machine::Access machine;
    // What is still queued may read tensors that have gone with their test.
    for (const auto& [key, stream] : machine->streams) stream->queue.clear();
  }
  for (const int index : {0, 1}) gatherd::tensor::gpu::close_device(index);
  const Machine::Access machine;
  machine->streams.clear();
  machine->graphs.clear();
  machine->memory.clear();
  machine->events.clear();
  machine->faults.clear();
  machine->violations.clear();
  machine->launches = machine->allocations = 0;
  machine->allowed_device = device;
}

const char* gpu_violations() {
  static std::string& copy = *new std::string;
  return (copy = Machine::Access()->violations).c_str();
}

bool gpu_is_called_by_this_thread() { return Machine::Access::is_held(); }
std::size_t gpu_launches() { return Machine::Access()->launches; }
std::size_t gpu_allocations() { return Machine::Access()->allocations; }

void gpu_fail(const char* function, int error, int skipped, int times) {
  Machine::Access()->faults[function] = {static_cast<cudaError_t>(error), skipped, times};
}

void gpu_adopt(const void* memory, std::size_t bytes, int device) {
  const Machine::Access machine;
  const auto* start = static_cast<const char*>(memory);
  machine->memory.erase(machine->memory.lower_bound(start),
                        machine->memory.lower_bound(start + bytes));
  machine->memory[start] = {bytes, device, nullptr};
}

void* gpu_new_stream(bool blocking) {
  const Machine::Access machine;
  return machine->new_stream(machine->allowed_device, blocking);
}

void gpu_stall(void* stream) {
  const Machine::Access machine;
  machine->run(true);
  machine->stream_of(stream).stalled = true;
}

void gpu_resume(void* stream) {
  const Machine::Access machine;
  machine->stream_of(stream).stalled = false;
  machine->run(true);
}

void gpu_synchronize() { Machine::Access()->run(true); }

void gpu_write(void* stream, void* target, const void* bytes, std::size_t size) {
  const Machine::Access machine;
  machine->submit(machine->stream_of(stream),
                  {.run = [target, copy = std::string(static_cast<const char*>(bytes), size)] {
                    copy.copy(static_cast<char*>(target), copy.size());
                  }});
}

void gpu_work_for(void* stream, double seconds) {
  const Machine::Access machine;
  machine->submit(machine->stream_of(stream), {.seconds = seconds});
}

void gpu_begin_capture(void* stream) {
  Machine::Access()->stream_of(stream).capture = std::make_shared<gatherd::test::gpu::Graph>();
}

void* gpu_end_capture(void* stream) {
  const Machine::Access machine;
  const auto graph = std::exchange(machine->stream_of(stream).capture, nullptr);
  machine->graphs[graph.get()] = graph;
  return graph.get();
}

void gpu_replay(void* graph, void* stream) {
  const Machine::Access machine;
  const auto& replayed = machine->graphs.at(graph);
  for (const auto& node : replayed->nodes)
    machine->submit(machine->stream_of(stream), node, replayed);
}

void gpu_destroy_graph(void* graph) { Machine::Access()->graphs.erase(graph); }
