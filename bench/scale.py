"""Many ranks, keys and steps, and a job that does nothing."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import gatherd
from jobs import PROGRAMS, bare_round_seconds, cpu_seconds, floats, own_chief, require
from timing import medians, report, report_limit, seconds_of

PROCESSES = 4
Body = Callable[[list[gatherd.Worker]], float]


def host_ranks(body: Body, run: str, size: int, process: int) -> float:
    with ExitStack() as stack:
        workers = [
            stack.enter_context(gatherd.connect(dir=run, rank=rank, world_size=size))
            for rank in range(process, size, PROCESSES)
        ]
        meet(workers)
        return body(workers)


def meet(workers: list[gatherd.Worker]) -> None:
    for handle in [worker.barrier(async_op=True) for worker in workers]:
        handle.wait()


def in_job(body: Body, run: str, size: int) -> float:
    """The largest result of the processes that share the ranks."""
    processes = min(size, PROCESSES)
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        return max(pool.map(partial(host_ranks, body, run, size), range(processes), chunksize=1))


def reduce_rounds(keys: int, rounds: int, workers: list[gatherd.Worker]) -> float:
    metrics = [floats(keys, worker.rank) for worker in workers]
    means = floats(keys, (workers[0].world_size - 1) / 2)
    start = time.perf_counter()
    for _ in range(rounds):
        handles = [
            worker.reduce(own, async_op=True) for worker, own in zip(workers, metrics, strict=True)
        ]
        results = [handle.wait() for handle in handles]
    seconds = time.perf_counter() - start
    require(all(result == means for result in results), "a result")
    return seconds / rounds


def log_steps(keys: int, steps: int, workers: list[gatherd.Worker]) -> float:
    """As fast as the chief takes them, and never so far ahead that a buffer fills."""
    metrics = [floats(keys, worker.rank) for worker in workers]
    steps_ahead = 40_000 // keys
    for step in range(steps):
        for worker, own in zip(workers, metrics, strict=True):
            worker.log(own, step=step)
        if step % steps_ahead == steps_ahead - 1:
            require(all(worker.flush() for worker in workers), "a flush")
            meet(workers)
    return 0


def logged_job(size: int, keys: int, steps: int) -> tuple[float, float, float]:
    """The seconds until all is recorded, and the chief's CPU seconds and peak MiB."""
    with own_chief() as chief:
        seconds = seconds_of(partial(in_job, partial(log_steps, keys, steps), chief.dir, size))
        means = floats(keys, (size - 1) / 2)
        right = sum(
            row["metrics"] == means and row["ranks"] == size for row in gatherd.read(chief.dir)
        )
        require(right == steps, "the record")
        return seconds, cpu_seconds(chief.pid), chief.peak_mib()


def python_round_seconds(size: int, keys: int, rounds: int) -> float:
    with own_chief() as chief:
        return in_job(partial(reduce_rounds, keys, rounds), chief.dir, size)


def cpp_rounds(size: int, repeats: int = 3) -> tuple[float, float, float]:
    """The seconds per round of gatherd and of bare libzmq, and the chief's peak MiB."""
    shape = (size, min(size, PROCESSES), max(40, 4000 // size))
    peaks = []

    def ours() -> float:
        with own_chief() as chief:
            seconds = float(
                subprocess.check_output([PROGRAMS / "many_workers", chief.dir, *map(str, shape)])
            )
            peaks.append(chief.peak_mib())
            return seconds

    seconds, floor = medians(ours, partial(bare_round_seconds, *shape), repeats=repeats, warm_ups=0)
    return seconds, floor, max(peaks)


def ranks() -> None:
    results = {size: cpp_rounds(size, 5) for size in (102, 1024)}
    seconds, floor, peak = results[1024]
    report("a round of 1,024 C++ workers in 4 processes", seconds, "bare libzmq", floor, 2)
    report_limit("the chief's peak memory in it", peak, 256, "MiB")
    report("10 times the ranks: that round", seconds, "102 ranks", results[102][0], 12)
    report("the same for bare libzmq itself", floor, "102 ranks", results[102][1], None)


def keys_and_steps() -> None:
    cpu = statistics.median(logged_job(64, 200, 2000)[1] for _ in range(3))
    report_limit(
        "`log` by 64 ranks with 200 keys: the chief's CPU time per value",
        1e9 * cpu / (64 * 200 * 2000),
        100,
        "ns",
    )
    many, few = medians(
        *(partial(python_round_seconds, size, 3000, 3) for size in (256, 26)), repeats=3, warm_ups=0
    )
    report("`reduce`, 3,000 keys, 256 ranks", many, "26 ranks", few, 12)
    many, few = medians(
        *(partial(python_round_seconds, 2, keys, 100) for keys in (3000, 300)),
        repeats=5,
        warm_ups=0,
    )
    report("10 times the keys: `reduce` of 3,000, 2 ranks", many, "300 keys", few, 12)
    long, short = (logged_job(2, 20, steps) for steps in (1_000_000, 100_000))
    report(
        "10 times the steps: `log` of a million, 2 ranks", long[0], "100,000 steps", short[0], 12
    )
    report_limit(
        f"the chief's peak memory in it, against {short[2]:.1f} MiB", long[2], 1.5 * short[2], "MiB"
    )


def simulated_job(size: int, keys: int) -> dict[str, float]:
    output = subprocess.check_output([PROGRAMS / "simulated_ranks", str(size), str(keys)])
    figures: dict[str, float] = json.loads(output)
    return figures


def wide_rows() -> None:
    peak = logged_job(128, 30_000, 6)[2]
    report_limit("`log` of 30,000 keys by 128 ranks: the chief's peak memory", peak, 256, "MiB")
    peak = simulated_job(10_000, 3000)["peak MiB"]
    report_limit("the same for 3,000 keys by 10,000 simulated ranks", peak, 256, "MiB")
    many, few = (simulated_job(size, 20) for size in (1_048_576, 104_858))
    works = ("joining", "`reduce`", "heartbeats", "`log`", "`local_group`", "`status`", "failing")
    for work in works:
        title = f"the chief's time for 1,048,576 simulated ranks: {work}"
        report(title, many[work], "104,858", few[work], 12)
    report_limit("its peak memory in that", many["peak MiB"], None, "MiB")


def idle_share(workers: list[gatherd.Worker]) -> float:
    """Of a core, for the busier of this process and the chief."""
    pids = ["self", json.loads((workers[0].dir / "chief.json").read_text())["pid"]]
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(5)
    return max(cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True)) / 5


def start_up_seconds() -> float:
    script = """if True:
        import numpy, sys, time
        start = time.perf_counter()
        import gatherd
        worker = gatherd.connect(dir=sys.argv[1])
        print(time.perf_counter() - start)"""
    with tempfile.TemporaryDirectory() as run:
        return float(subprocess.check_output([sys.executable, "-c", script, run]))


def at_rest() -> None:
    with own_chief() as chief:
        report_limit(
            "an idle job's busiest process",
            100 * in_job(idle_share, chief.dir, 2),
            0.5,
            "% of a core",
        )
    report_limit(
        "`import gatherd` and `connect`, which starts the chief",
        1000 * medians(start_up_seconds)[0],
        200,
        "ms",
    )
