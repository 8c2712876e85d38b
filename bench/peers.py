"""One rank under mpirun, which takes turns at one step's work with gatherd and with each peer."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import determined.core
import numpy as np
import torch
import torch.distributed as dist
from mpi4py import MPI

import gatherd
from jobs import bare_round_seconds, cpu_seconds, floats, require
from timing import report, report_limit, seconds_of

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
METRICS, MEANS = floats(20, RANK), floats(20, (SIZE - 1) / 2)
TURNS, BURST, LOG_STEPS = 9, 100, 10_000
CORES = sorted(os.sched_getaffinity(0))


def burst_seconds(step: Callable[[], object], bursts: int, size: int = BURST) -> float:
    """Per step, in the median burst."""

    def burst() -> None:
        for _ in range(size):
            step()

    return statistics.median(seconds_of(burst) for _ in range(bursts)) / size


def timed(step: Callable[[], object], bursts: int, size: int = BURST) -> float:
    require(step() == MEANS, "a result")
    return burst_seconds(step, bursts, size)


def spaced(step: Callable[[], object]) -> float:
    """The median call, with 10 ms of computing before each."""

    def after_computing() -> float:
        end = time.perf_counter() + 0.01
        while time.perf_counter() < end:
            pass
        return seconds_of(step)

    return statistics.median(after_computing() for _ in range(21))


def mean_of(dicts: list[Any]) -> dict[str, float]:
    return {key: sum(each[key] for each in dicts) / SIZE for key in dicts[0]}


def mpi_packed(measure: Callable[[Callable[[], object]], float]) -> float:
    total = np.empty(len(METRICS))
    allreduce = MPI.COMM_WORLD.Allreduce

    def step() -> dict[str, float]:
        allreduce(np.fromiter(METRICS.values(), np.float64, len(METRICS)), total)
        return dict(zip(METRICS, (total / SIZE).tolist(), strict=True))

    # As mpirun would bind it.
    os.sched_setaffinity(0, {CORES[RANK % len(CORES)]})
    seconds = measure(step)
    os.sched_setaffinity(0, CORES)
    return seconds


def gloo_packed() -> dict[str, float]:
    packed = torch.tensor(list(METRICS.values()), dtype=torch.float64)
    dist.all_reduce(packed)
    return dict(zip(METRICS, (packed / SIZE).tolist(), strict=True))


def gloo_objects() -> dict[str, float]:
    dicts: list[Any] = [None] * SIZE
    dist.all_gather_object(dicts, METRICS)
    return mean_of(dicts)


def determined_gather(context: Any) -> dict[str, float]:
    """Only its chief gets the means, which saves it a broadcast."""
    dicts = context.gather(METRICS)
    return mean_of(dicts) if RANK == 0 else MEANS


class Logging:
    def __init__(self, worker: gatherd.Worker) -> None:
        self.worker = worker
        self.steps = 0
        self.tensors: dict[str, Any] = {key: torch.tensor(value) for key, value in METRICS.items()}
        self.loss, self.weight = self.tensors["metric_0"], torch.tensor(64)

    def floats(self, first: int) -> None:
        log = self.worker.log
        for step in range(first, first + BURST):
            log(METRICS, step=step)

    def scalars(self, first: int) -> None:
        log, tensors = self.worker.log, self.tensors
        for step in range(first, first + BURST):
            tensors["metric_0"] = gatherd.mean(self.loss, weight=self.weight)
            log(tensors, step=step)

    def call_seconds(self, burst: Callable[[int], None]) -> float:
        firsts = range(self.steps, self.steps + LOG_STEPS, BURST)
        self.steps += LOG_STEPS
        seconds = statistics.median(seconds_of(partial(burst, first)) for first in firsts)
        self.worker.flush()
        # Its ack comes once every earlier row is written.
        self.worker.reduce(METRICS, step=self.steps, phase="val")
        return seconds / BURST

    def recorded_seconds(self) -> float:
        return seconds_of(partial(self.call_seconds, self.floats)) / LOG_STEPS


def take_turns(
    worker: gatherd.Worker, contenders: dict[str, Callable[[], float]]
) -> dict[str, float]:
    """Each one's median turn, on the slowest rank."""
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, measure in contenders.items():
            worker.barrier()
            turns[name].append(worker.reduce({"seconds": gatherd.max(measure())})["seconds"])
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def waiting_share(worker: gatherd.Worker) -> float:
    """Of a core, for a rank that waits 2 s in a barrier right after a burst of rounds."""
    burst_seconds(worker.barrier, 10)
    before = cpu_seconds("self", ("python", "gatherd", "ZMQ"))
    time.sleep(2 if RANK == 0 else 0)
    worker.barrier()
    share = (cpu_seconds("self", ("python", "gatherd", "ZMQ")) - before) / 2
    return float(worker.reduce({"share": gatherd.max(share)})["share"])


def print_rows(seconds: dict[str, float]) -> None:
    mpi, ranks = "MPI packed", f"20 floats, {SIZE} ranks"
    if SIZE == 2:
        for work, target in (
            ("`log`, 20 floats", 0.1),
            ("`log`, 20 PyTorch scalars", 0.4),
            ("`log`, 20 floats, until every row is written", None),
        ):
            report(f"{work}, 2 ranks", seconds[work], mpi, seconds[mpi], target)
    peers = {
        mpi: 1 if SIZE == 2 else 0.5,
        "Determined": 1,
        "Gloo packed": None,
        "Gloo objects": None,
    }
    for peer, target in peers.items():
        report(f"`reduce`, {ranks}", seconds["reduce"], peer, seconds[peer], target)
    report(f"`reduce` after 10 ms, {ranks}", seconds["spaced"], mpi, seconds["MPI spaced"], 2)
    zmq = "bare libzmq"
    report(f"`reduce`, no shared memory, {ranks}", seconds["by ZeroMQ"], zmq, seconds[zmq], 1.3)


def main() -> None:
    run = sys.argv[1]
    dist.init_process_group("gloo", f"file://{run}/gloo", rank=RANK, world_size=SIZE)
    context = determined.core.DistributedContext(
        rank=RANK, size=SIZE, local_rank=RANK, local_size=SIZE, cross_rank=0, cross_size=1
    )
    os.environ["GATHERD_SHARED_MEMORY"] = "false"
    by_zeromq = gatherd.connect(dir=f"{run}/by-zeromq")
    del os.environ["GATHERD_SHARED_MEMORY"]
    with by_zeromq, gatherd.connect(dir=run) as worker:
        bursts = 100 if len(CORES) >= SIZE else 10
        logging = Logging(worker)
        contenders: dict[str, Callable[[], float]] = {
            "reduce": partial(timed, partial(worker.reduce, METRICS), bursts),
            "MPI packed": partial(mpi_packed, partial(timed, bursts=bursts)),
            "spaced": partial(spaced, partial(worker.reduce, METRICS)),
            "MPI spaced": partial(mpi_packed, spaced),
            "by ZeroMQ": partial(timed, partial(by_zeromq.reduce, METRICS), 1, 1000),
            "bare libzmq": lambda: bare_round_seconds(SIZE, SIZE, 1000) if RANK == 0 else 0,
            "Determined": partial(timed, partial(determined_gather, context), 1, 1000),
            "Gloo packed": partial(timed, gloo_packed, 3, 5),
            "Gloo objects": partial(timed, gloo_objects, 3, 5),
        }
        if SIZE == 2:
            contenders["`log`, 20 floats"] = partial(logging.call_seconds, logging.floats)
            contenders["`log`, 20 PyTorch scalars"] = partial(logging.call_seconds, logging.scalars)
            contenders["`log`, 20 floats, until every row is written"] = logging.recorded_seconds
        seconds = take_turns(worker, contenders)
        share = waiting_share(worker)
        worker.log({}, step=logging.steps)
        worker.flush()
        worker.reduce(METRICS, step=logging.steps + 1, phase="val")
    context.close()
    dist.destroy_process_group()
    if RANK == 0:
        right = sum(row["source"] == "log" and row["metrics"] == MEANS for row in gatherd.read(run))
        require(right == logging.steps, "the record")
        print_rows(seconds)
        report_limit(f"a wait of 2 s in a barrier, {SIZE} ranks", 100 * share, 1, "% of a core")


if __name__ == "__main__":
    main()
