// The shim's calls into CUDA, on the double of its runtime: failures, streams and threads.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "tests/cpp/gpu_fixture.h"
#include "tests/cpp/hosted_chief.h"

namespace gatherd::test {
namespace {

using tensor::gpu::most_launches;
using tensor::gpu::queue_for;

List column_of(HostedChief& chief, const char* key) {
  List column;
  for (const Dict& row : chief.rows()) column.push_back(row.at("metrics").at(key));
  return column;
}

TEST_CASE("the double notices what would harm a trainer") {
  const Gpu gpu;
  const auto violation_of = [](auto misdeed) {
    misdeed();
    std::string violations = gpu_violations();
    cuCtxSetCurrent(nullptr);
    gpu_start_over(0);
    return violations;
  };
  CHECK(contains(violation_of([] { cudaSetDevice(1); }), "another device"));
  CHECK(contains(violation_of([] {
                   gpu_begin_capture(gpu_new_stream(false));
                   void* memory = nullptr;
                   cudaMalloc(&memory, 1);
                 }),
                 "breaks a capture"));
  const auto overfill_the_queue = [] {
    for (int kernel = 0; kernel < 1100; ++kernel) gpu_work_for(nullptr, 0);
  };
  CHECK(contains(violation_of(overfill_the_queue), "blocks the host"));
}

TEST_CASE("only the tensor's device is touched, and the thread is left as it was") {
  const Gpu gpu(1);
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array values = {1, 2, 6};
  CHECK(worker.reduce({{"x", on_device(values, nullptr, 1)}}) == Dict{{"x", 3.0}});
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  auto mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  cuThreadExchangeStreamCaptureMode(&mode);
  CHECK((context == nullptr && mode == CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(contains(error_text([&] { worker.reduce({{"x", on_device(values, nullptr, 2)}}); }),
                 "no CUDA device 2"));
}

TEST_CASE("out of memory at the first call passes, and an old driver does not") {
  for (const char* function : {"cudaMalloc", "cudaHostAlloc", "cudaFuncGetAttributes"}) {
    INFO(function);
    const Gpu gpu;
    gpu_fail(function, cudaErrorMemoryAllocation, 0, 1);
    CHECK(contains(error_text([] { queue_for(0); }), "out of memory"));
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!error_text([] { queue_for(0); }).empty()) {
      REQUIRE(std::chrono::steady_clock::now() < deadline);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    CHECK(gpu_allocations() == 2);
  }
  const Gpu gpu;
  gpu_fail("cudaGetDeviceCount", cudaErrorInsufficientDriver, 0, 1);
  for (int turn = 0; turn < 2; ++turn) CHECK(contains(error_text([] { queue_for(0); }), "too old"));
}

TEST_CASE("log skips values before the launch queue fills, and calls that wait leave it room") {
  const Gpu gpu;
  HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array one = {1};
  gpu_stall(nullptr);
  for (int step = 0; step < 2000; ++step) worker.log({{"x", on_device(one)}}, step);
  CHECK(gpu_launches() == most_launches);
  gpu_resume(nullptr);
  queue_for(0).poll();

  gpu_stall(nullptr);
  std::vector<std::string> errors;
  for (std::size_t turn = 0; turn <= tensor::gpu::most_launches_of_waiting_calls; ++turn) {
    const auto call = queue_for(0).new_call(nullptr);
    const TensorView view = on_device(one);
    call->add_reduction("x", {}, {&view});
    errors.push_back(
        error_text([&] { queue_for(0).submit(call, [] { throw Timeout("waits"); }); }));
  }
  CHECK((errors.back() == "waits" && std::ranges::count(errors, "waits") == 1));
  worker.log({{"x", on_device(one)}}, 2000);
  gpu_resume(nullptr);
  worker.close();
  CHECK(std::ranges::count(column_of(chief, "x"), Value(1.0)) == most_launches + 1);
}

TEST_CASE("the slot of a launch that fails part-way is not used while its kernels are queued") {
  // With its second kernel alone, and with the event that would tell when the first has run.
  for (const int failing_records : {0, 1}) {
    const Gpu gpu(0, {.slots = 2, .host_bytes = 65536, .device_bytes = 65536});
    const HostedChief chief;
    Worker worker = connect(chief.options());
    const std::vector<float> large(100'000, 1);
    const std::array two = {2};
    void* stream = gpu_new_stream(false);
    gpu_stall(stream);
    gpu_fail("cudaLaunchKernel", cudaErrorLaunchOutOfResources, 1, 1);
    gpu_fail("cudaEventRecordWithFlags", cudaErrorLaunchOutOfResources, 0, failing_records);
    CHECK(contains(error_text([&] { worker.reduce({{"x", on_device(large, stream)}}); }),
                   "could not launch"));
    const auto call = queue_for(0).new_call(stream);
    const TensorView view = on_device(two, stream);
    call->add_reduction("x", {}, {&view});
    queue_for(0).submit(call, {});
    gpu_resume(stream);
    for (int turn = 0; turn < 4; ++turn)
      CHECK(worker.reduce({{"x", on_device(two)}}) == Dict{{"x", 2.0}});
  }
}

TEST_CASE("a stream of a context that is not the primary one is refused, and takes no slot") {
  const Gpu gpu(0, {.slots = 2, .host_bytes = 65536, .device_bytes = 65536});
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array two = {2};
  void* other = gpu_enter_other_context();
  for (void* stream : {other, other, other, static_cast<void*>(nullptr)}) {
    CHECK(contains(error_text([&] { worker.reduce({{"x", on_device(two, stream)}}); }),
                   "primary context"));
  }
  gpu_leave_context();
  CHECK(gpu_launches() == 0);
  CHECK(worker.reduce({{"x", on_device(two)}}) == Dict{{"x", 2.0}});
}

TEST_CASE("a fault on the device spoils the values that it holds up, and nothing hangs") {
  const Gpu gpu;
  HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array one = {1};
  gpu_fail("cudaEventQuery", cudaErrorIllegalAddress, 0, INT32_MAX);
  worker.log({{"gpu", on_device(one)}, {"cpu", 5}}, 0);
  worker.close();
  CHECK(chief.rows().at(0).at("metrics") == Value(Dict{{"cpu", 5.0}}));
  CHECK(contains(chief.rows().at(0).at("errors").at("gpu").as<std::string>(),
                 "CUDA could not finish"));
}

TEST_CASE("both handles of the legacy default stream are one stream") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array values = {1, 0, 5};
  const TensorView legacy = on_device(values, std::bit_cast<void*>(std::uintptr_t{1}));
  CHECK(worker.reduce({{"x", mean(on_device(values), {.where = legacy})}, {"y", legacy}}) ==
        Dict{{"x", 3.0}, {"y", 2.0}});
  CHECK(gpu_launches() == 1);
}

TEST_CASE("each thread's default stream is a stream of its own") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  void* const own = std::bit_cast<void*>(std::uintptr_t{2});
  const std::array one = {1};
  gpu_stall(own);
  worker.log({{"x", on_device(one, own)}}, 0);
  CHECK(on_ranks(1, [&](Rank) { return worker.reduce({{"x", on_device(one, own)}}); })[0] ==
        Dict{{"x", 1.0}});
  gpu_resume(own);
}

TEST_CASE("the program's own CUDA error stays, and ours does not reach it") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array one = {1};
  const auto fail_a_launch = [&] {
    gpu_fail("cudaLaunchKernel", cudaErrorLaunchOutOfResources, 0, 1);
    CHECK_FALSE(error_text([&] { worker.reduce({{"x", on_device(one)}}); }).empty());
  };
  fail_a_launch();
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  gpu_fail("cudaGetDeviceCount", cudaErrorInvalidValue, 0, 1);
  int count = 0;
  cudaGetDeviceCount(&count);
  CHECK(worker.reduce({{"x", on_device(one)}}) == Dict{{"x", 1.0}});
  void* stream = gpu_new_stream(false);
  gpu_begin_capture(stream);
  worker.log({{"x", on_device(one, stream)}}, 0);
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidValue);
  fail_a_launch();
  CHECK(cudaGetLastError() != cudaSuccess);
}

TEST_CASE("polling, and work on other streams, break no capture") {
  const Gpu gpu;
  const HostedChief chief;
  Worker worker = connect(chief.options());
  const std::array one = {1};
  gpu_begin_capture(gpu_new_stream(true));
  CHECK(worker.reduce({{"x", on_device(one, gpu_new_stream(false))}}) == Dict{{"x", 1.0}});
  CHECK(contains(error_text([&] { worker.reduce({{"x", on_device(one)}}); }), "a CUDA graph"));
}

TEST_CASE("a device timer measures the stream's work, and waits for none of it") {
  const Gpu gpu;
  HostedChief chief;
  Worker worker = connect(chief.options());
  void* stream = gpu_new_stream(false);
  const TimerOptions on_stream{.device = cuda(0), .stream = stream};
  gpu_stall(stream);
  gpu_work_for(stream, 64);
  for (const double seconds : {1.0, 3.0}) {
    const Timer outer = worker.timer("outer", on_stream);
    gpu_work_for(stream, 0.5);
    const Timer inner = worker.timer("inner", on_stream);
    gpu_work_for(stream, seconds);
  }
  worker.log({}, 0);
  gpu_resume(stream);

  // Far more uses between two calls of log than can be in flight.
  for (int use = 0; use < 3000; ++use) {
    gpu_synchronize();
    const Timer inner = worker.timer("inner", on_stream);
    gpu_work_for(stream, use % 2);
  }
  gpu_begin_capture(stream);
  std::ignore = worker.timer("captured", on_stream);
  gpu_end_capture(stream);
  worker.log({}, 1);
  worker.close();
  CHECK(Value(column_of(chief, "timer/inner/max")) == Value(List{2.0, 0.5}));
  CHECK(chief.rows()[0].at("metrics").at("timer/outer/mean") == Value(2.5));
  CHECK(chief.rows()[1].at("metrics").as<Dict>().size() == 4);
}

}  // namespace
}  // namespace gatherd::test
