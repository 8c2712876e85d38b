"""Times `log` and `reduce` from Python, and an idle job. Needs the build of `scripts/test`."""

import json
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gatherd
from timing import HEADER, medians, report, seconds_of

BARE_ZMQ = Path(gatherd.__file__).with_name("bin") / "bare_zmq"
METRICS = {f"metric_{index}": index + 0.5 for index in range(20)}
# The size of a frame that carries METRICS.
FRAME_BYTES = 560
ROUNDS = 2000

Body = Callable[[gatherd.Worker], float]


def as_rank(body: Body, run: str, ranks: int, rank: int) -> float:
    with gatherd.connect(dir=run, rank=rank, world_size=ranks) as worker:
        worker.barrier()
        return body(worker)


def in_job(body: Body, ranks: int, expected_rows: int = 0) -> float:
    """The slowest rank's result."""
    with tempfile.TemporaryDirectory() as run, multiprocessing.Pool(ranks) as pool:
        results = pool.map(partial(as_rank, body, run, ranks), range(ranks), chunksize=1)
        if [row["metrics"] for row in gatherd.read(run)] != [METRICS] * expected_rows:
            raise SystemExit("the record is wrong")
        return max(results)


def reduce_rounds(worker: gatherd.Worker) -> float:
    start = time.perf_counter()
    for _ in range(ROUNDS):
        result = worker.reduce(METRICS)
    if result != METRICS:
        raise SystemExit("the result is wrong")
    return (time.perf_counter() - start) / ROUNDS


def bare_rounds(ranks: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        arguments = [f"ipc://{directory}/socket", str(ranks), str(ROUNDS), str(FRAME_BYTES)]
        return float(subprocess.check_output([BARE_ZMQ, *arguments]))


def log_steps(worker: gatherd.Worker) -> float:
    def hundred_steps(first: int) -> None:
        for step in range(first, first + 100):
            worker.log(METRICS, step=step)

    samples = [seconds_of(partial(hundred_steps, first)) for first in range(0, 20_000, 100)]
    return statistics.median(samples) / 100


def cpu_seconds(pid: object) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle_share(worker: gatherd.Worker) -> float:
    """Of a core, for the busier of this process and the chief."""
    pids = ["self", json.loads((worker.dir / "chief.json").read_text())["pid"]]
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(5)
    return max(cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True)) / 5


def main() -> None:
    print(HEADER)
    report("`log`, 20 floats, 2 ranks", in_job(log_steps, 2, 20_000), "a fixed budget", 2e-6, 1.0)
    for ranks in (2, 8):
        ours, peer = medians(
            partial(in_job, reduce_rounds, ranks), partial(bare_rounds, ranks), repeats=5
        )
        report(f"`reduce`, 20 floats, {ranks} ranks", ours, "bare libzmq in C++", peer, 1.4)
    print(
        f"\nIdle, the busiest process of 2 ranks and a chief: {in_job(idle_share, 2):.2%} of a core"
    )


if __name__ == "__main__":
    main()
