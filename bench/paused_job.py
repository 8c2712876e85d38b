"""One rank of a DDP job with planted pauses, which times itself. See pauses.py."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

import gatherd

PLAN = json.loads(sys.argv[1])
SCRATCH = Path(PLAN["scratch"])
RANK = int(os.environ["RANK"])


@contextmanager
def stopwatch(kind: str, step: int) -> Iterator[None]:
    began = time.time()
    yield
    with (SCRATCH / "stopwatch").open("a") as file:
        file.write(json.dumps([kind, step, began, time.time()]) + "\n")


def compute_for(seconds: float) -> None:
    """At a fifth of a core, so that many jobs fit on a small machine."""
    end, square = time.monotonic() + seconds, torch.ones(64, 64)
    while time.monotonic() < end:
        rest = time.thread_time() + 0.004
        while time.thread_time() < rest:
            square @ square
        time.sleep(0.016)


class SlowToPickle:
    def __reduce__(self) -> Any:
        time.sleep(PLAN["checkpoint"])
        return int, ()


class Shards(Dataset[torch.Tensor]):
    def __init__(self, first: int) -> None:
        self.first = first

    def __len__(self) -> int:
        return int(PLAN["steps"] - self.first)

    def __getitem__(self, index: int) -> torch.Tensor:
        if PLAN["rank"] == RANK and self.first + index >= PLAN["slow_from"]:
            with stopwatch("data", self.first + index):
                time.sleep(PLAN["data"])
        return torch.randn(8)


def checkpoint() -> None:
    torch.save(SlowToPickle(), SCRATCH / "checkpoint")


def evaluation() -> None:
    with torch.no_grad():
        compute_for(PLAN["evaluation"])


def compile() -> None:
    def slow_backend(graph: Any, inputs: Any) -> Any:
        time.sleep(PLAN["compile"])
        return graph

    torch.compiler.reset()
    torch.compile(lambda x: x + 1, backend=slow_backend)(torch.ones(1))


def download() -> None:
    ours, theirs = socket.socketpair()

    def serve() -> None:
        with theirs:
            for _ in range(int(20 * PLAN["download"])):
                theirs.sendall(bytes(50_000))
                time.sleep(0.05)

    threading.Thread(target=serve).start()
    with ours, (SCRATCH / "download").open("wb") as file:
        while data := ours.recv(2**16):
            file.write(data)


def in_a_child() -> None:
    code = "import time\nwhile time.monotonic() < {}: sum(range(10**5)); time.sleep(0.005)"
    end = time.monotonic() + PLAN["in_a_child"]
    subprocess.run([sys.executable, "-c", code.format(end)], check=True)


def wait_for_a_lock() -> None:
    with (lock := threading.Lock()):
        lock.acquire()


PAUSES: dict[str, Callable[[], None]] = {
    one.__name__: one for one in (checkpoint, evaluation, compile, download, in_a_child)
}
HANGS: dict[str, Callable[[], Any]] = {
    "sleep": lambda: time.sleep(3600),
    "lock": wait_for_a_lock,
    "pipe": lambda: os.read(os.pipe()[0], 1),
    "gil": lambda: re.match("(a*)*b", "a" * 200),
    "loop": lambda: compute_for(3600),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def main() -> None:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with gatherd.connect() as w:
        for step, batch in enumerate(DataLoader(Shards(PLAN["first"])), PLAN["first"]):
            for name, pause in PAUSES.items():
                if PLAN["pausing_rank"] == RANK and step in PLAN["pauses"].get(name, ()):
                    with stopwatch(name, step):
                        pause()
            if (RANK, step) == (PLAN["rank"], PLAN["hang_at"]):
                (SCRATCH / "planted").write_text(str(time.time()))
                HANGS[PLAN["hang"]]()
            loss = model(batch).square().mean()
            # Two lines, so that neither outweighs a planted one.
            time.sleep(PLAN["step_seconds"] / 2)
            time.sleep(PLAN["step_seconds"] / 2)
            loss.backward()
            optimizer.step()
            w.log({"loss": loss}, step=step)
            if RANK == 0:
                with stopwatch("logged", step):
                    pass
    dist.destroy_process_group()


main()
