"""Times the reduction of tensors beside its peers, on the CPU and on a GPU if there is one."""

import ctypes
import itertools
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import gatherd
from timing import HEADER, medians, report, seconds_of

STEPS = itertools.count()
CUB_LIBRARY = Path(__file__).with_name("libcub_sum.so")
# In the order of cub_sum.cu.
CUB_TYPES = [torch.float32, torch.bfloat16, torch.float16]


def require_close(ours: float, theirs: float, scale: float) -> None:
    if not abs(ours - theirs) <= 1e-3 * scale:
        raise SystemExit(f"the results differ: {ours} and {theirs}")


def log(worker: gatherd.Worker, **metrics: object) -> None:
    worker.log(metrics, next(STEPS))


def keep_gpu_busy(seconds: float) -> None:
    """For about that long, at about 2 GHz."""
    torch.cuda._sleep(int(seconds * 2e9))  # type: ignore[no-untyped-call]


def gpu_seconds(work: Callable[[], object]) -> float:
    """Time on the device. The work queues up behind a pause, so that the host's does not count."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    keep_gpu_busy(0.005)
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def compare(
    worker: gatherd.Worker,
    clock: Callable[[Callable[[], object]], float],
    metric: gatherd.Metric,
    peer: Callable[[], object],
) -> list[float]:
    return medians(partial(clock, lambda: log(worker, x=metric)), partial(clock, peer))


def histogram_of(worker: gatherd.Worker, x: torch.Tensor) -> gatherd.Metric:
    """Checks it first."""
    result = worker.reduce({"x": gatherd.histogram(x)})
    below = int((x[: 2**24].double() < result["x/edges"][32]).sum())
    require_close(result["x/counts"][:32].sum() / len(x), below / 2**24, 1)
    require_close(result["x/counts"].sum(), len(x), 0)
    return gatherd.histogram(x)


def on_cpu(worker: gatherd.Worker) -> None:
    torch.set_num_threads(1)
    x = torch.randn(2**26)
    require_close(worker.reduce({"x": gatherd.stats(x)})["x/std"], x.std().item(), 1)
    ours, peer = compare(worker, seconds_of, gatherd.stats(x), x.sum)
    report("CPU, `stats` of 256 MiB of float32", ours, "`torch.sum`", peer, 1.5)
    ours, peer = compare(worker, seconds_of, histogram_of(worker, x), lambda: torch.histc(x, 64))
    report("CPU, `histogram` of 256 MiB of float32", ours, "`torch.histc`", peer, 1 / 3)
    for values in (x, torch.cat([x, x]).bfloat16()):
        ours, peer = compare(worker, seconds_of, gatherd.same(values), values.sum)
        report(f"CPU, `same` of 256 MiB of {values.dtype}", ours, "`torch.sum`", peer, 1.5)


def gpu_stats(worker: gatherd.Worker, dtype: torch.dtype, masked: bool) -> None:
    count = 2**30 // dtype.itemsize
    # The peer reads as many bytes as the value and its mask have.
    peers_count = count + masked * count // dtype.itemsize
    x = torch.rand(peers_count, dtype=dtype, device="cuda")
    where = torch.rand(count, dtype=torch.float16, device="cuda") < 0.8 if masked else None
    total = torch.zeros((), device="cuda")
    scratch = torch.empty(2**20, dtype=torch.uint8, device="cuda")
    cub_sum = ctypes.CDLL(str(CUB_LIBRARY)).cub_sum

    def cub() -> None:
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, total, scratch)]
        if cub_sum(*pointers, len(scratch), len(x), CUB_TYPES.index(dtype)) != 0:
            raise SystemExit("cub::DeviceReduce::Sum failed")

    metric = gatherd.stats(x[:count], where=where)
    ours, peer = compare(worker, gpu_seconds, metric, cub)
    require_close(worker.reduce({"x": metric})["x/mean"], total.item() / len(x), 1)
    work = f"GPU, `stats` of 1 GiB of {dtype}{' with `where`' * masked}"
    report(work, ours, "`cub::DeviceReduce::Sum`", peer, 1.15)


def gpu_histogram(worker: gatherd.Worker) -> None:
    x = torch.randn(2**28, device="cuda")
    ours, peer = compare(worker, gpu_seconds, histogram_of(worker, x), lambda: torch.histc(x, 64))
    report("GPU, `histogram` of 1 GiB of float32", ours, "`torch.histc`", peer, 1.0)


def gpu_norm(worker: gatherd.Worker) -> None:
    sizes = itertools.islice(itertools.cycle([768, 2304, 768**2, 3072, 4 * 768**2]), 300)
    tensors = [torch.randn(size, device="cuda") for size in sizes]

    def foreach() -> torch.Tensor:
        norm: torch.Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
        return norm

    expected = foreach().item()
    require_close(worker.reduce({"g": gatherd.norm(tensors)})["g"], expected, expected)
    ours, peer = compare(worker, gpu_seconds, gatherd.norm(tensors), foreach)
    report("GPU, `norm` of 300 tensors", ours, "`torch._foreach_norm`", peer, 1.0)


def gpu_host_time(worker: gatherd.Worker) -> None:
    scalars = {f"m{index}": torch.full((), math.pi, device="cuda") for index in range(20)}
    require_close(worker.reduce(scalars)["m19"], math.pi, 1)
    keep_gpu_busy(1)
    # Fewer calls than a strict worker may have in flight without waiting.
    [ours] = medians(partial(seconds_of, lambda: worker.log(scalars, next(STEPS))), repeats=150)
    if torch.cuda.current_stream().query():
        raise SystemExit("the GPU was not busy throughout")
    torch.cuda.synchronize()
    report("GPU busy, host time of `log` with 20 scalars", ours, "a fixed budget", 30e-6, 1.0)


def on_gpu(worker: gatherd.Worker) -> None:
    gpu_norm(worker)
    gpu_host_time(worker)
    gpu_histogram(worker)
    if not CUB_LIBRARY.exists():
        print("No rows against CUB: run this from the bundle of scripts/gpu-check.")
        return
    for dtype, masked in itertools.product(CUB_TYPES, (False, True)):
        gpu_stats(worker, dtype, masked)


def main(cpu: bool = True) -> None:
    # Strict, so that a value that is skipped cannot pass for a fast one.
    with tempfile.TemporaryDirectory() as run, gatherd.connect(dir=run, strict=True) as worker:
        if cpu:
            on_cpu(worker)
        if torch.cuda.is_available():
            on_gpu(worker)


if __name__ == "__main__":
    print(HEADER)
    main()
