"""Python's device path, on the double of the CUDA runtime. test_gpu.py runs it."""

import subprocess
import sys
import types
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gatherd
from cuda_double import (
    OLD_DRIVER,
    OUT_OF_MEMORY,
    CudaArray,
    DLPackArray,
    fill,
    gpu,
    torch_tensor_class,
)  # isort: skip
from gatherd import _arrays
from harness import error_of, wait_for
from tensor_cases import DTYPES, LAYOUTS, all_reducers, assert_close, distributions, sample


@pytest.fixture(autouse=True)
def nothing_harms_the_trainer():
    gpu.start_over(0)
    yield
    assert gpu.violations() == b""


@pytest.fixture
def cuda(monkeypatch):
    """`cuda.tensor(x)` puts a PyTorch tensor on the device, where `cuda.stream` is current."""
    state = types.SimpleNamespace(stream=gpu.new_stream(False))
    on_device = torch_tensor_class(lambda: state.stream)
    state.tensor = lambda x: x.as_subclass(on_device)
    monkeypatch.setattr(_arrays, "current_torch_stream", lambda tensor: state.stream)
    return state


def rows_of(w):
    w.close()
    return [row["metrics"] for row in gatherd.read(w.dir)]


def everything(x, where, weight):
    return all_reducers(x, where, weight) | distributions(x, where)


@pytest.mark.parametrize("source", ["cuda array", "dlpack", "torch"])
def test_device_and_cpu_agree_on_every_type_and_layout(solo, cuda, source):
    wrap = {
        "cuda array": lambda x: CudaArray(x.numpy(), cuda.stream),
        "dlpack": lambda x: DLPackArray(x.numpy()),
        "torch": cuda.tensor,
    }[source]
    for dtype in [*DTYPES, torch.float8_e4m3fn, torch.float8_e5m2]:
        for layout in LAYOUTS:
            if source != "torch" and dtype.is_floating_point and dtype not in DTYPES[:3]:
                continue
            tensors = sample(dtype, layout, "cpu")
            launches = gpu.launches()
            assert_close(
                solo.reduce(everything(*map(wrap, tensors))), solo.reduce(everything(*tensors))
            )
            assert (gpu.launches() > launches) == (layout != "empty")


def test_the_device_and_the_cpu_have_one_checksum(job):
    x = np.random.default_rng(0).normal(size=(300, 400)).astype(np.float32)
    changed = x.copy()
    changed[299, 399] = 0

    def body(w):
        values = (
            [x, [x[:7], x[7:]], x.T, x]
            if w.rank
            else [CudaArray(x), DLPackArray(x), CudaArray(x.T), CudaArray(changed)]
        )
        return list(
            w.reduce({str(i): gatherd.same(value) for i, value in enumerate(values)}).values()
        )

    assert job.run_threads(2, body)[0] == [True, True, True, False]


def test_the_device_and_the_cpu_find_the_same_copies(job, cuda):
    samples = [
        sample(dtype, layout, "cpu", 5011)
        for dtype in DTYPES
        for layout in ("dense", "offset", "sliced")
    ]
    x = torch.arange(70_000.0)
    other = torch.cat([x[:-1], -x[-1:]])

    def norms(place, last):
        metrics = {
            f"masked {i}": gatherd.norm(place(x), where=place(where))
            for i, (x, where, _) in enumerate(samples)
        }
        metrics["all"] = gatherd.norm([place(x) for x, _, _ in samples])
        return metrics | {"shards": gatherd.norm([place(last), place(torch.full_like(last, 1e5))])}

    def body(w):
        alone = w.reduce(norms(torch.Tensor.detach, x) if w.rank == 0 else {})
        both = w.reduce(norms(cuda.tensor, other) if w.rank else norms(torch.Tensor.detach, x))
        assert_close(both, alone | {"shards": alone["shards"] * 2**0.5})

    job.run_threads(2, body)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-70, 1e130, 1e160, 1e300])
def test_norm_and_std_wherever_float64_can_hold_them(solo, scale):
    whole = np.random.default_rng(0).normal(size=40_001)
    for part in (slice(None), slice(None, None, 2), slice(1)):
        x = CudaArray((whole * scale)[part])
        result = solo.reduce(
            {"a": gatherd.norm(x), "b": gatherd.norm(x, replicas=1), "s": gatherd.stats(x)}
        )
        expected = [np.linalg.norm(whole[part])] * 2 + [whole[part].std()]
        assert [result[key] / scale for key in ("a", "b", "s/std")] == pytest.approx(
            expected, rel=1e-11
        )


def test_the_same_tensors_again_replace_while_the_device_is_behind(solo, cuda):
    values = np.zeros(4, np.float32)
    gradient = cuda.tensor(torch.from_numpy(values))
    gpu.stall(cuda.stream)
    for value in (1, 2, 3):
        fill(cuda.stream, values, value)
        solo.log({"g": gatherd.norm([gradient])}, step=0)
    gpu.resume(cuda.stream)
    assert rows_of(solo) == [{"g": 6}]


def test_log_reads_in_the_order_of_the_stream_and_holds_the_owner_until_then(solo):
    stream, values = gpu.new_stream(False), np.zeros(1000, np.float32)
    array, by_dlpack = CudaArray(values, stream), DLPackArray(np.ones(3))
    gpu.stall(stream)
    fill(stream, values, 7)
    solo.log({"x": array, "y": by_dlpack}, step=0)
    fill(stream, values, 9)
    owner = weakref.ref(array)
    del array
    solo.log({}, step=0)
    assert owner() is not None and by_dlpack.streams == [1]
    gpu.resume(stream)
    wait_for(lambda: solo.log({}, step=0) or owner() is None)
    assert rows_of(solo) == [{"x": 7, "y": 1}]


def test_a_tensor_of_another_stream_needs_no_record_stream_of_the_users(solo, cuda):
    large, scalar = cuda.tensor(torch.ones(9)), cuda.tensor(torch.tensor(2.0))
    gpu.stall(cuda.stream)
    solo.log({"large": large, "scalar": scalar}, step=0)
    storage = weakref.ref(scalar.untyped_storage())
    del scalar
    assert large.recorded == (cuda.stream,) and storage() is not None
    gpu.resume(cuda.stream)
    wait_for(lambda: solo.log({}, step=0) or storage() is None)
    assert rows_of(solo) == [{"large": 1, "scalar": 2}]


@pytest.mark.parametrize("origin", ["another library", "a compiled graph"])
def test_memory_that_no_stream_can_be_recorded_for_is_held(solo, cuda, monkeypatch, origin):
    x = cuda.tensor(torch.from_dlpack(np.ones(9)) if origin == "another library" else torch.ones(9))
    if origin == "a compiled graph":
        trees = types.SimpleNamespace(get_manager=lambda device, create_if_none_exists: True)
        monkeypatch.setitem(sys.modules, "torch._inductor.cudagraph_trees", trees)
    gpu.stall(cuda.stream)
    solo.log({"x": x}, step=0)
    assert x.recorded == ()
    storage = weakref.ref(x.untyped_storage())
    del x
    assert storage() is not None
    gpu.resume(cuda.stream)
    wait_for(lambda: solo.log({}, step=0) or storage() is None)


def test_a_plain_dlpack_value_is_skipped_during_a_capture(solo):
    stream, array = gpu.new_stream(True), DLPackArray(np.ones(3))
    gpu.begin_capture(stream)
    solo.log({"x": array, "host": 1}, step=0)
    gpu.end_capture(stream)
    assert array.streams == [] and rows_of(solo) == [{"host": 1}]


def test_an_exit_with_no_close_waits_for_a_device_that_is_far_behind(job):
    code = f"""
import threading, numpy
from cuda_double import CudaArray, gpu
import gatherd
w, stream = gatherd.connect(dir={str(job.dir)!r}), gpu.new_stream(False)
gpu.stall(stream)
w.log({{"x": CudaArray(numpy.ones(3), stream)}}, step=0)
later = threading.Timer(4, gpu.resume, [stream])
later.daemon = True
later.start()
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
    assert job.curve("x") == {0: 1}


def test_only_the_arrays_device_is_touched(solo):
    gpu.start_over(1)
    assert solo.reduce({"a": CudaArray(np.ones(3), device=1), "b": DLPackArray(np.ones(3), 1)}) == {
        "a": 1,
        "b": 1,
    }
    assert solo.allreduce(CudaArray(np.arange(6)[::2], device=1)).tolist() == [0, 2, 4]


def test_a_jax_array_on_the_device_can_be_donated_while_it_waits(solo, monkeypatch):
    x = jnp.arange(4.0) * 2
    real = type(x).__dlpack__

    class Exported(DLPackArray):
        def __init__(self, array):
            super().__init__(types.SimpleNamespace(__dlpack__=lambda: real(array)))

    address = x.unsafe_buffer_pointer()
    gpu.stall(None)
    with monkeypatch.context() as on_device:
        on_device.setattr(_arrays, "_dlpack_device", lambda value: (2, 0))
        on_device.setattr(
            type(x), "__dlpack__", lambda self, **options: Exported(self).__dlpack__(**options)
        )
        solo.log({"x": x}, step=0)
    updated = jax.jit(lambda x: x + 100, donate_argnums=0)(x)
    assert x.is_deleted() and updated.unsafe_buffer_pointer() == address
    gpu.resume(None)
    assert rows_of(solo) == [{"x": 3}] and gpu.launches() == 1


def test_an_accumulator_in_a_graph(solo, cuda):
    values, accumulator = np.zeros(5, np.float32), gatherd.Accumulator()
    loss = cuda.tensor(torch.from_numpy(values))
    gpu.begin_capture(cuda.stream)
    accumulator.add({"loss": loss, "median": gatherd.quantiles(loss, 0.5)})
    assert "Accumulator" in str(error_of(solo.reduce, {"loss": loss}))
    graph = gpu.end_capture(cuda.stream)
    gpu.stall(None)
    for step in range(3):
        for value in (step, step, step + 3):
            fill(None, values, value)
            gpu.replay(graph, None)
        solo.log(accumulator, step=step)
        accumulator.reset()
    gpu.resume(None)
    assert rows_of(solo) == [{"loss": step + 1, "median/p50": step} for step in range(3)]


def test_a_timer_on_the_current_stream(job, capfd, monkeypatch):
    stream = gpu.new_stream(False)
    current = types.SimpleNamespace(device=torch.device("cuda:0"), cuda_stream=stream)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current)
    with job.connect() as w:
        gpu.stall(stream)
        for device in ("cuda", 0, torch.device("cuda:0")):
            with w.timer("step", device=device):
                gpu.work_for(stream, 2)
        with w.timer("host", device=torch.device("cpu")), w.timer("other", device="mps"):
            gpu.work_for(stream, 100)
        assert "must be like" in str(error_of(w.timer("x", device="cuda:one").__enter__))
        w.log({}, step=0)
        gpu.resume(stream)
    [row] = rows_of(w)
    assert row["timer/step/mean"] == 2 and row["timer/host/mean"] < 100 and len(row) == 8
    assert row["timer/step/seconds"] == 6
    assert 'skipped timer "other": only the CPU and CUDA' in capfd.readouterr().err


def test_watch_queues_its_work_and_waits_for_none(solo, cuda, monkeypatch):
    from gatherd._watch import watch as _watch
    from watch_cases import Net, assert_rows, expected_rows, train

    # A copy stands for the order of the stream, which the CPU's own kernels do not keep.
    metrics, kept = _watch._Selection.metrics, []

    def on_device(self, stem, holding):
        kept.append(cuda.tensor(holding.local.detach().clone()))
        return metrics(self, stem, holding._replace(local=kept[-1]))

    monkeypatch.setattr(_watch._Selection, "metrics", on_device)
    gpu.stall(cuda.stream)
    train(solo, Net())
    gpu.resume(cuda.stream)
    assert_rows(rows_of(solo), expected_rows())


@pytest.mark.parametrize(
    ("function", "error"), [(b"cudaMalloc", OUT_OF_MEMORY), (b"cudaGetDeviceCount", OLD_DRIVER)]
)
def test_values_are_right_while_the_shim_cannot_run(solo, function, error):
    gpu.fail(function, error, 0, 1)
    array = CudaArray(np.array([1.0, 2, 6]))
    assert solo.reduce({"x": array}) == {"x": 3} and gpu.launches() == 0
    if error == OUT_OF_MEMORY:
        wait_for(lambda: solo.reduce({"x": array}) == {"x": 3} and gpu.launches())
