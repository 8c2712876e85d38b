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


def require_close(ours: float, theirs: float, scale: float) -> None:
    if abs(ours - theirs) > 1e-3 * scale:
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


def cpu_stats(worker: gatherd.Worker) -> None:
    torch.set_num_threads(1)
    x = torch.rand(2**26)
    require_close(worker.reduce({"x": gatherd.stats(x)})["x/mean"], x.mean().item(), 1)
    ours, peer = medians(
        partial(seconds_of, lambda: log(worker, x=gatherd.stats(x))), partial(seconds_of, x.sum)
    )
    report("CPU, `stats` of 256 MiB of float32", ours, "`torch.sum`", peer, 1.5)


def gpu_stats(worker: gatherd.Worker, dtype: torch.dtype) -> None:
    x = torch.rand(2**30 // dtype.itemsize, dtype=dtype, device="cuda")
    total = torch.zeros((), device="cuda")
    scratch = torch.empty(2**20, dtype=torch.uint8, device="cuda")
    cub_sum = ctypes.CDLL(str(CUB_LIBRARY)).cub_sum

    def cub() -> None:
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, total, scratch)]
        if cub_sum(*pointers, len(scratch), len(x), dtype == torch.bfloat16) != 0:
            raise SystemExit("cub::DeviceReduce::Sum failed")

    ours, peer = medians(
        partial(gpu_seconds, lambda: log(worker, x=gatherd.stats(x))), partial(gpu_seconds, cub)
    )
    require_close(worker.reduce({"x": gatherd.stats(x)})["x/mean"], total.item() / len(x), 1)
    report(f"GPU, `stats` of 1 GiB of {dtype}", ours, "`cub::DeviceReduce::Sum`", peer, 1.15)


def gpu_norm(worker: gatherd.Worker) -> None:
    sizes = itertools.islice(itertools.cycle([768, 2304, 768**2, 3072, 4 * 768**2]), 300)
    tensors = [torch.randn(size, device="cuda") for size in sizes]

    def foreach() -> torch.Tensor:
        norm: torch.Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
        return norm

    expected = foreach().item()
    require_close(worker.reduce({"g": gatherd.norm(tensors)})["g"], expected, expected)
    ours, peer = medians(
        partial(gpu_seconds, lambda: log(worker, g=gatherd.norm(tensors))),
        partial(gpu_seconds, foreach),
    )
    report("GPU, `norm` of 300 tensors", ours, "`torch._foreach_norm`", peer, 1.0)


def gpu_host_time(worker: gatherd.Worker) -> None:
    scalars = {f"m{index}": torch.full((), math.pi, device="cuda") for index in range(20)}
    require_close(worker.reduce(scalars)["m19"], math.pi, 1)
    keep_gpu_busy(1)
    [ours] = medians(partial(seconds_of, lambda: worker.log(scalars, next(STEPS))), repeats=200)
    torch.cuda.synchronize()
    report("GPU busy, host time of `log` with 20 scalars", ours, "a fixed budget", 30e-6, 1.0)


def main() -> None:
    print(HEADER)
    with tempfile.TemporaryDirectory() as run, gatherd.connect(dir=run, strict=True) as worker:
        cpu_stats(worker)
        if not torch.cuda.is_available():
            print("No GPU rows: PyTorch finds no GPU.")
            return
        gpu_norm(worker)
        gpu_host_time(worker)
        if not CUB_LIBRARY.exists():
            print("No rows against CUB: run this from the bundle of scripts/gpu-check.")
            return
        for dtype in (torch.float32, torch.bfloat16):
            gpu_stats(worker, dtype)


if __name__ == "__main__":
    main()
