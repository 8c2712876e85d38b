"""What only a GPU can show. It needs no pytest, so that the bundle of scripts/gpu-check can run it.

Run as a program, it does the checks that are named, or else those that compute-sanitizer watches.
"""

import contextlib
import importlib.util
import json
import math
import sys
import tempfile
import time

import torch

import gatherd
import gpu_trainer_checks
from gatherd import _arrays
from gpu_trainer_checks import PlainDLPack, Skipped, keep_busy, lenient_worker, rows_of
from tensor_cases import DTYPES, LAYOUTS, all_reducers, assert_close, distributions, sample
from watch_cases import Net, assert_rows, expected_rows, train

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
DEVICE = "cuda"


@contextlib.contextmanager
def two_ranks():
    with (
        tempfile.TemporaryDirectory() as directory,
        gatherd.connect(dir=directory, rank=0, world_size=2, strict=True) as first,
        gatherd.connect(dir=directory, rank=1, world_size=2, strict=True) as second,
    ):
        yield first, second


def everything(x, where, weight):
    return all_reducers(x, where, weight) | distributions(x, where)


def device_and_cpu_agree_on_every_type_and_layout(w, widths=(311, 20_011)):
    for dtype in DTYPES + FLOAT8:
        for layout in LAYOUTS:
            for width in widths:
                on_device = w.reduce(everything(*sample(dtype, layout, DEVICE, width)))
                assert_close(on_device, w.reduce(everything(*sample(dtype, layout, "cpu", width))))


def large_floats_agree_with_and_without_a_mask(w, count=3_000_001):
    for dtype in DTYPES[:4]:
        for centre in (5, 1000):
            tensors = (
                (torch.randn(count) + centre).to(dtype),
                torch.rand(count) < 0.7,
                torch.rand(count),
            )
            on_cpu, on_device = everything(*tensors), everything(*(t.to(DEVICE) for t in tensors))
            del on_cpu["each"], on_device["each"]
            assert_close(w.reduce(on_device), w.reduce(on_cpu), tolerance=1e-10)


def the_device_and_the_cpu_have_one_checksum(w):
    """Each of two ranks reports the same tensors, one from the device and one from the CPU."""
    tensors = [
        sample(dtype, layout, "cpu", 20_011)[0]
        for dtype in DTYPES + FLOAT8
        for layout in ("dense", "transposed")
    ]
    changed = tensors[2].clone()
    changed[2, 4, -1] += 1
    with two_ranks() as (first, second):
        on_cpu = {str(i): gatherd.same(x) for i, x in enumerate([*tensors, tensors[2]])}
        on_device = {str(i): gatherd.same(x.to(DEVICE)) for i, x in enumerate([*tensors, changed])}
        pending = first.reduce(on_cpu, async_op=True)
        assert list(second.reduce(on_device).values()) == [True] * len(tensors) + [False]
        pending.wait()


def the_device_and_the_cpu_find_the_same_copies(w):
    """Each of two ranks reports the same tensors, one from the device and one from the CPU."""

    def norms(device, factor):
        samples = [
            sample(dtype, layout, device, 20_011)
            for dtype in DTYPES + FLOAT8
            for layout in ("dense", "offset", "sliced")
        ]
        masked = {
            f"masked {i}": gatherd.norm(x, where=where) for i, (x, where, _) in enumerate(samples)
        }
        x = torch.arange(100_000.0, device=device)
        x[-1] *= factor
        return (
            masked
            | {str(i): gatherd.norm([x]) for i, (x, _, _) in enumerate(samples)}
            | {"shards": gatherd.norm([x, torch.full_like(x, 1e5)])}
        )

    expected = w.reduce(norms("cpu", 1))
    expected["shards"] *= math.sqrt(2)
    with two_ranks() as (first, second):
        pending = first.reduce(norms("cpu", 1), async_op=True)
        assert_close(second.reduce(norms(DEVICE, -1)), expected)
        pending.wait()


def norm_and_std_wherever_float64_can_hold_them(w):
    x = torch.randn(100_001, dtype=torch.float64, device=DEVICE)
    for scale in (1e-300, 1e-170, 1e-70, 1e130, 1e160, 1e300):
        for part in (slice(None), slice(None, None, 2), slice(1)):
            y = (x * scale)[part]
            result = w.reduce(
                {"a": gatherd.norm(y), "b": gatherd.norm(y, replicas=1), "s": gatherd.stats(y)}
            )
            found = [result[key] / scale for key in ("a", "b", "s/std")]
            expected = [x[part].norm().item()] * 2 + [x[part].std(correction=0).item()]
            torch.testing.assert_close(found, expected, rtol=1e-11, atol=0, check_dtype=False)


def watch_equals_hooks_on_the_cpu(w):
    train(w, Net().to(DEVICE))
    train(w, torch.compile(Net().to(DEVICE), fullgraph=True, backend="aot_eager"), phase="compiled")
    assert_rows(rows_of(w, "train"), expected_rows())
    assert_rows(rows_of(w, "compiled"), expected_rows())


def nan_and_infinity_are_kept_and_counted(w):
    for dtype in DTYPES[:4]:
        x = torch.ones(300_001, dtype=dtype, device=DEVICE)
        x[0], x[77_777], x[-1] = math.inf, math.nan, 3
        result = w.reduce({"s": gatherd.stats(x), "max": gatherd.max(x), "sum": gatherd.sum(x[:9])})
        assert (result["s/nonfinite"], result["s/max"], result["sum"]) == (2, 3, math.inf), result
        assert math.isnan(result["max"])


def the_norm_of_300_tensors_has_the_same_bits_each_time(w):
    tensors = [torch.randn(1 + size**2 * 3, device=DEVICE) for size in range(300)]
    [norm] = {w.reduce({"g": gatherd.norm(tensors)})["g"] for _ in range(5)}
    assert math.isclose(norm, torch.cat(tensors).double().norm().item(), rel_tol=1e-12)


def more_than_2_to_the_31_elements(w):
    x = torch.zeros(2**31 + 5, dtype=torch.int8, device=DEVICE)
    x[0], x[2**31], x[-1] = 1, 10, 100
    assert w.reduce({"all": gatherd.sum(x), "even": gatherd.sum(x[::2])}) == {
        "all": 111,
        "even": 111,
    }


def log_does_not_wait_for_a_side_stream_and_reads_in_its_order(w):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.zeros(1000, device=DEVICE, requires_grad=True)
        x.data.fill_(1)
        w.log({"x": x}, step=0)
        w.flush()
        keep_busy(0.2)
        x.data.fill_(7)
        start = time.perf_counter()
        w.log({"x": x}, step=1)
        took = time.perf_counter() - start
        x.data.fill_(9)
        del x
        assert not side.query(), "the stream has finished, so something waited for it"
    print(f"log returned in {took * 1e6:.0f} µs")
    assert rows_of(w) == [{"x": 1}, {"x": 7}]
    assert took < 1e-3


def a_tensor_that_another_stream_allocated_may_be_freed_at_once(w):
    w.reduce({"x": torch.ones(2, device=DEVICE)})
    side = torch.cuda.Stream()
    for step, shape in enumerate([(), (100_000,)]):
        x = torch.full(shape, 7.0, device=DEVICE)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            keep_busy(0.2)
            w.log({"x": x}, step=step)
        del x
        successors = [torch.full(shape, 9.0, device=DEVICE) for _ in range(4)]
        assert not side.query(), "the stream has finished, so nothing was at risk"
        del successors
    assert rows_of(w) == [{"x": 7}] * 2


def log_skips_and_does_not_block_when_the_gpu_is_far_behind(w):
    x = torch.ones((), device=DEVICE)
    w.reduce({"x": x})
    with lenient_worker() as lenient:
        keep_busy(2)
        for step in range(3000):
            lenient.log({"x": x}, step=step)
        assert not torch.cuda.current_stream().query(), "a launch has waited for the GPU"
        assert [row["x"] for row in rows_of(lenient)] == [1] * 256 + [None] * (3000 - 256)


def polling_and_a_refused_call_break_no_capture(w):
    x = torch.ones(4, device=DEVICE)
    w.reduce({"x": x * 2})
    busy, capturing = torch.cuda.Stream(), torch.cuda.Stream()
    graph, refusal = torch.cuda.CUDAGraph(), ""
    # torch.cuda.graph() would first wait for the device, and leave nothing to poll.
    with torch.cuda.stream(capturing):
        graph.capture_begin()
        y = x * 2
        with torch.cuda.stream(busy):
            keep_busy(1)
            w.log({"x": x}, step=0)
        try:
            w.log({"y": y}, step=1)
        except gatherd.InvalidData as error:
            refusal = str(error)
        # The shim's thread polls at least every 50 ms.
        time.sleep(0.3)
        graph.capture_end()
    assert not busy.query(), "the call had finished, so nothing was polled during the capture"
    graph.replay()
    assert "being captured" in refusal
    assert w.reduce({"y": y}) == {"y": 2} and rows_of(w) == [{"x": 1}]


def each_replay_adds_and_log_takes_those_queued_so_far(w):
    x, accumulator = torch.zeros(70_000, device=DEVICE), gatherd.Accumulator()
    graph = torch.cuda.CUDAGraph()
    # This is also the shim's first call, so it allocates during the capture.
    with torch.cuda.graph(graph):
        x += 1
        each = gatherd.sum(x[:2], elementwise=True)
        accumulator.add({"mean": x, "q": gatherd.quantiles(x, 0.5), "each": each})
    accumulator.reset()
    for phase, stream in (("default", torch.cuda.current_stream()), ("side", torch.cuda.Stream())):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            x.zero_()
            keep_busy(0.5)
        for step in range(4):
            with torch.cuda.stream(stream):
                for _ in range(3):
                    graph.replay()
            w.log(accumulator, step=step, phase=phase)
            accumulator.reset()
        assert not stream.query(), "something has waited for the replays"
    middles = (2, 5, 8, 11)
    expected = [{"mean": n, "q/p50": n, "each": [3 * n] * 2} for n in middles]
    assert rows_of(w, "default") == rows_of(w, "side") == expected


def a_timer_measures_the_work_and_not_its_launch(w):
    with w.timer("warm-up", device=DEVICE):
        keep_busy(0.001)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    keep_busy(0.3)
    start.record()
    with w.timer("work", device=DEVICE):
        keep_busy(0.1)
    end.record()
    w.log({}, step=0)
    assert not end.query(), "something has waited for the work"
    [row] = rows_of(w)
    end.synchronize()
    assert math.isclose(row["timer/work/mean"], start.elapsed_time(end) / 1000, rel_tol=0.02), row


def the_cuda_array_interface_and_plain_dlpack(w):
    x = torch.arange(12.0, device=DEVICE).reshape(3, 4).T

    class CudaArray:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"version": 3, "stream": 1}

    for wrapped in (CudaArray(), PlainDLPack(x)):
        assert w.reduce({"x": gatherd.sum(wrapped)}) == {"x": 66}
        assert w.allreduce(wrapped).tolist() == x.tolist()


def cupy_on_a_stream_of_its_own(w):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(100_000, dtype=cupy.float32)
        assert w.reduce({"x": gatherd.max(x, where=x < 5000)}) == {"x": 4999}


def a_jax_array_is_read_and_then_donated(w):
    import jax

    x = jax.numpy.arange(100_000.0)
    assert x.device.platform == "gpu"
    address = x.unsafe_buffer_pointer()
    w.log({"x": gatherd.max(x)}, step=0)
    updated = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert updated.unsafe_buffer_pointer() == address and rows_of(w) == [{"x": 99_999}]


CHECKS = [
    device_and_cpu_agree_on_every_type_and_layout,
    large_floats_agree_with_and_without_a_mask,
    nan_and_infinity_are_kept_and_counted,
    the_device_and_the_cpu_have_one_checksum,
    the_device_and_the_cpu_find_the_same_copies,
    norm_and_std_wherever_float64_can_hold_them,
    the_norm_of_300_tensors_has_the_same_bits_each_time,
    watch_equals_hooks_on_the_cpu,
    more_than_2_to_the_31_elements,
    log_does_not_wait_for_a_side_stream_and_reads_in_its_order,
    a_tensor_that_another_stream_allocated_may_be_freed_at_once,
    log_skips_and_does_not_block_when_the_gpu_is_far_behind,
    polling_and_a_refused_call_break_no_capture,
    each_replay_adds_and_log_takes_those_queued_so_far,
    a_timer_measures_the_work_and_not_its_launch,
    the_cuda_array_interface_and_plain_dlpack,
    *gpu_trainer_checks.CHECKS,
]
# The first few use nothing of CUDA's, so the tests can see on the CPU that they are sound.
PORTABLE = CHECKS[:8]
if importlib.util.find_spec("cupy"):
    CHECKS.append(cupy_on_a_stream_of_its_own)
if importlib.util.find_spec("jax_plugins"):
    CHECKS.append(a_jax_array_is_read_and_then_donated)


def problems_of(directory):
    """What shows in a run's record if the shim did not take every value."""
    with open(f"{directory}/run.json") as file:
        ranks = [rank for attempt in json.load(file)["attempts"] for rank in attempt["ranks"]]
    losses = [
        {key: rank[key]}
        for rank in ranks
        for key in rank.keys() & {"skipped_values", "dropped_calls"}
    ]
    return losses + [row["errors"] for row in gatherd.read(directory) if "errors" in row]


def run(check, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        with gatherd.connect(dir=directory, rank=0, world_size=1, timeout=120, strict=True) as w:
            check(w, *arguments)
        assert not problems_of(directory), problems_of(directory)
    assert DEVICE == "cpu" or not _arrays._warned_of_wait, "the framework stood in for the shim"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        try:
            run(next(check for check in CHECKS if check.__name__ == name))
        except Skipped as reason:
            print(f"skipped: {reason}")
    if not sys.argv[1:]:
        run(device_and_cpu_agree_on_every_type_and_layout, [311])
        run(large_floats_agree_with_and_without_a_mask, 40_001)
        run(nan_and_infinity_are_kept_and_counted)
        run(the_device_and_the_cpu_have_one_checksum)
