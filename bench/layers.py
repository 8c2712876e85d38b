"""One of 2 ranks, which time DTensors and `watch` beside their peers."""

import itertools
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import gatherd
import language_model as lm
from jobs import require
from timing import medians, report, report_limit, seconds_of

STEPS = itertools.count()


def dtensors(worker: gatherd.Worker) -> None:
    mesh = init_device_mesh("cpu", (2,))
    tensors = [
        distribute_tensor(torch.ones(8), mesh, [Shard(0) if index % 5 else Replicate()])
        for index in range(300)
    ]
    require(worker.reduce({"g": gatherd.norm(tensors)}) == {"g": math.sqrt(2400)}, "the norm")

    def log(values: list[Any]) -> None:
        worker.log({"g": gatherd.norm(values)}, next(STEPS))

    ours, local = medians(
        partial(seconds_of, partial(log, tensors)),
        partial(seconds_of, partial(log, [tensor.to_local() for tensor in tensors])),
        repeats=300,
    )
    if worker.rank == 0:
        work = "`norm` of 300 DTensors, beyond that of their local tensors"
        report_limit(work, (ours - local) / 300 * 1e6, 2, "µs a tensor")


class ByHooks:
    """The same statistics by hooks, PyTorch's reductions and one packed all-reduce."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.model = model
        self.parts: dict[str, torch.Tensor] = {}
        self.result: dict[str, float] = {}
        for name, module in model.named_modules():
            if not list(module.children()):
                module.register_forward_hook(partial(self.observe, name))
        optimizer.register_step_pre_hook(lambda *_: self.finish())

    def observe(self, name: str, module: nn.Module, inputs: object, output: torch.Tensor) -> None:
        self.add(f"act/{name}", output.detach())

    def add(self, stem: str, x: torch.Tensor) -> None:
        low, high = torch.aminmax(x)
        self.parts[stem] = torch.stack([x.new_tensor(x.numel()), x.sum(), x.norm(), low, high])

    def finish(self) -> None:
        for name, parameter in self.model.named_parameters():
            self.add(f"weight/{name}", parameter.detach())
            self.add(f"grad/{name}", torch.as_tensor(parameter.grad))
        # A row for each rank, so that one sum also carries the extremes.
        packed = torch.zeros(2, len(self.parts), 5)
        packed[dist.get_rank()] = torch.stack(list(self.parts.values()))
        dist.all_reduce(packed)
        count, squares = packed[..., 0].sum(0), packed[..., 2].square().sum(0)
        mean = packed[..., 1].sum(0) / count
        copies = torch.tensor([1 if stem.startswith("act/") else 2 for stem in self.parts])
        columns = {
            "norm": (squares / copies).sqrt(),
            "mean": mean,
            "std": (squares / count - mean.square()).clamp(min=0).sqrt(),
            "absmax": packed[..., 3:].abs().amax((0, 2)),
        }
        for name, column in columns.items():
            self.result |= zip(
                (f"{stem}/{name}" for stem in self.parts), column.tolist(), strict=True
            )


class Training:
    def __init__(self, worker: gatherd.Worker, phase: str) -> None:
        self.worker, self.phase = worker, phase
        self.plain = lm.Model()
        self.model = DistributedDataParallel(self.plain)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0)
        self.batch = lm.make_batch(0, 0, worker.rank)

    def step(self) -> float:
        def work() -> None:
            self.optimizer.zero_grad()
            self.model(self.batch.tokens, self.batch.targets).mean().backward()
            self.optimizer.step()
            self.worker.log({}, next(STEPS), phase=self.phase, commit=True)

        dist.barrier()
        return seconds_of(work)


def turns(measures: list[Callable[[], float]], count: int) -> list[list[float]]:
    return [[measure() for measure in measures] for _ in range(count + 5)][5:]


def watch(worker: gatherd.Worker) -> None:
    lm.LAYERS = 4
    plain, firing, hooked, resting = (Training(worker, name) for name in "abcd")
    worker.watch(firing.model, firing.optimizer, every=1)
    worker.watch(resting.model, resting.optimizer, every=10**9)
    hooks = ByHooks(hooked.plain, hooked.optimizer)
    samples = turns([plain.step, firing.step, hooked.step, resting.step], 400)
    step = statistics.median(sample[0] for sample in samples)
    ours, peer, between = (
        statistics.median(sample[way] - sample[0] for sample in samples) for way in (1, 2, 3)
    )
    worker.flush()
    worker.reduce({}, step=0, phase="end")
    if worker.rank != 0:
        return
    row = next(row["metrics"] for row in gatherd.read(worker.dir) if row["phase"] == "b")
    for key, theirs in hooks.result.items():
        require(math.isclose(row[key], theirs, rel_tol=1e-3, abs_tol=1e-4), key)
    work = f"what `watch` adds to a DDP step, 2 ranks, {len(hooks.parts)} tensors"
    report(work, ours, "hooks, reductions and an all-reduce", peer, 0.5)
    average = step + (ours + 99 * between) / 100
    report("that step with `watch(every=100)`, on average", average, "no `watch`", step, 1.01)


def main() -> None:
    dist.init_process_group("gloo")
    with gatherd.connect(strict=True) as worker:
        dtensors(worker)
        watch(worker)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
