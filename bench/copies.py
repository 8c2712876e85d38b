"""One of 2 ranks, which time `norm` where it must find the copies, beside `norm` that is told."""

import itertools
import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gatherd
from jobs import require
from timing import medians, report, seconds_of

STEPS = itertools.count()


def gradients_of(model: nn.Module, seed: int) -> list[torch.Tensor]:
    torch.manual_seed(seed)
    model(torch.randn(2, next(model.parameters()).shape[1])).square().sum().backward()
    return [p.grad for p in model.parameters() if p.grad is not None]


def layers(width: int) -> nn.Module:
    torch.manual_seed(0)
    linears = [nn.Linear(width, width) for _ in range(150)]
    for linear in linears:
        nn.init.orthogonal_(linear.weight)
    return nn.Sequential(*linears)


def in_the_rank(
    worker: gatherd.Worker, work: str, tensors: Sequence[torch.Tensor], replicas: int, most: float
) -> None:
    def log(replicas: int | None) -> None:
        worker.log({"g": gatherd.norm(tensors, replicas=replicas)}, next(STEPS))

    result = worker.reduce(
        {"a": gatherd.norm(tensors), "b": gatherd.norm(tensors, replicas=replicas)}
    )
    require(math.isclose(result["a"], result["b"]), "the norm")
    ours, told = medians(
        *(partial(seconds_of, partial(log, k)) for k in (None, replicas)), repeats=100
    )
    if worker.rank == 0:
        report(work, ours, "with `replicas`", told, most)


def in_the_chief(worker: gatherd.Worker, tensors: Sequence[torch.Tensor], replicas: int) -> None:
    pid = json.loads((worker.dir / "chief.json").read_text())["pid"]

    def cpu_seconds() -> float:
        worker.barrier()
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def for_each_row(replicas: int | None) -> float:
        before = cpu_seconds()
        for _ in range(200):
            worker.log({"g": gatherd.norm(tensors, replicas=replicas)}, next(STEPS), commit=True)
        worker.flush()
        worker.reduce({}, step=next(STEPS), phase="written")
        return (cpu_seconds() - before) / 200

    ours, told = medians(partial(for_each_row, None), partial(for_each_row, replicas))
    if worker.rank == 0:
        work = (
            f"the chief's CPU time for a row of 300 plain {'copies' if replicas > 1 else 'shards'}"
        )
        report(work, ours, "with `replicas`", told, 1.5)


def main() -> None:
    dist.init_process_group("gloo")
    with gatherd.connect(strict=True) as worker:
        for width in (512, 16):
            model = DistributedDataParallel(layers(width))
            synchronized = gradients_of(model, worker.rank)
            size = f"{sum(x.nbytes for x in synchronized) / 2**20:.3g} MiB"
            in_the_rank(worker, f"`norm` of 300 DDP gradients, {size}", synchronized, 2, 1.2)
            plain = [x.clone() for x in synchronized]
            in_the_rank(worker, f"`norm` of 300 plain tensors, {size}", plain, 2, 1.5)
        in_the_chief(worker, plain, 2)
        in_the_chief(worker, gradients_of(layers(16), worker.rank), 1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
