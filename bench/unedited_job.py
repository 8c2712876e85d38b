"""The jobs that unedited.py measures. Their ranks are forked, so PyTorch's import adds no noise."""

import inspect
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn

TURNS, STEPS_PER_TURN = 100, 5


def on_ranks(size: int, body: Callable[[int, str], Any], name: str) -> Any:
    """Rank 0's result."""

    def main(rank: int) -> None:
        result = body(rank, f"file://{os.getcwd()}/store-{name}")
        Path(f"result-{rank}").write_text(json.dumps(result))

    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=main, args=(rank,)) for rank in range(size)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    return json.loads(Path("result-0").read_text())


def start(rank: int, store: str) -> tuple[float, float]:
    """The seconds, and those of the CPU, from `init_process_group` to the end of the first step."""
    before = time.perf_counter(), time.process_time()
    dist.init_process_group("gloo", store, rank=0, world_size=1)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).backward()
    optimizer.step()
    return time.perf_counter() - before[0], time.process_time() - before[1]


def steps(rank: int, store: str) -> dict[str, float]:
    dist.init_process_group("gloo", store, rank=rank, world_size=2)
    from jobs import cpu_seconds

    layers = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    hooked: list[Any] = [torch.autograd.backward, nn.utils.clip_grad_norm_, type(optimizer).step]
    plain = [
        inspect.unwrap(one, stop=lambda f: "observ" not in f.__code__.co_name) for one in hooked
    ]
    batch = torch.randn(16, 256)

    def turn(functions: list[Any]) -> tuple[float, float]:
        backward, clip, step = functions
        before = time.perf_counter(), time.thread_time()
        for _ in range(STEPS_PER_TURN):
            optimizer.zero_grad()
            backward(model(batch).square().mean())
            clip(model.parameters(), 1)
            step(optimizer)
        return (
            (time.perf_counter() - before[0]) / STEPS_PER_TURN,
            (time.thread_time() - before[1]) / STEPS_PER_TURN,
        )

    def background() -> float:
        """For each rank."""
        chief = json.loads(Path("run/chief.json").read_text())["pid"]
        return cpu_seconds("self", ("gatherd", "ZMQ")) + cpu_seconds(chief) / 2

    while True:
        seconds = torch.tensor(min(turn(plain)[1] for _ in range(3)))
        dist.broadcast(seconds, 0)
        if seconds > 0.01:
            break
        batch = torch.randn(int(1.2 * len(batch)), 256)
    before = background()
    pairs = [(turn(hooked), turn(plain)) for _ in range(TURNS)]
    # Neighbouring turns share the machine's speed of the moment.
    return {
        "plain": statistics.median(b[0] for _, b in pairs),
        "ratio": statistics.median(a[0] / b[0] for a, b in pairs),
        "hooks": statistics.median(a[1] - b[1] for a, b in pairs),
        "background": (background() - before) / (2 * TURNS * STEPS_PER_TURN),
    }


if __name__ == "__main__":
    if sys.argv[1] == "start":
        starts = [on_ranks(1, start, str(number)) for number in range(9)]
        print(json.dumps([statistics.median(column) for column in zip(*starts, strict=True)]))
    else:
        print(json.dumps(on_ranks(2, steps, "steps")))
