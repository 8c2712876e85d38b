#pragma once

#include <cstddef>

/// What a test does to the double of the CUDA runtime, as a trainer or as fate. It is plain C, so
/// that Python can call it too.
///
/// The double has two devices, whose memory is host memory. A stream's work runs in order, some
/// time after it was queued, and the shim's kernels run on the simulated grid. It follows NVIDIA's
/// documents, and is no evidence about a GPU.
#pragma GCC visibility push(default)
extern "C" {

/// Forgets streams, memory, failures and violations, and has the shim forget its devices.
/// Only `device` may be touched.
void gpu_start_over(int device);

/// What the shim has done that would block the host, touch another device, break a capture or
/// change memory under a kernel, a line each. Valid until the next call.
const char* gpu_violations();
bool gpu_is_called_by_this_thread();
std::size_t gpu_launches();
std::size_t gpu_allocations();

/// After `skipped` more calls of the runtime's `function`, the next `times` fail with `error`.
void gpu_fail(const char* function, int error, int skipped, int times);
/// Marks memory as the device's, for those who ask where an address is.
void gpu_adopt(const void* memory, std::size_t bytes, int device);

/// A `blocking` stream is ordered with the legacy default stream.
void* gpu_new_stream(bool blocking);
/// Makes a context that is not the primary one current on this thread, and returns a stream of it.
void* gpu_enter_other_context();
void gpu_leave_context();
/// Until `gpu_resume`, which also runs what it can, work on the stream only queues up.
void gpu_stall(void* stream);
void gpu_resume(void* stream);
/// Runs all that no stalled stream holds up.
void gpu_synchronize();

// A trainer's own kernels.
/// Writes these bytes, as they are now, to `target`.
void gpu_write(void* stream, void* target, const void* bytes, std::size_t size);
/// Takes that long on the device's clock, and no time on the host's.
void gpu_work_for(void* stream, double seconds);

/// In the global mode, in which any thread can break the capture.
void gpu_begin_capture(void* stream);
void* gpu_end_capture(void* stream);
void gpu_replay(void* graph, void* stream);
void gpu_destroy_graph(void* graph);
}
#pragma GCC visibility pop
