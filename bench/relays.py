"""1,024 real workers with and without relays, and far more in a model that is checked by those."""

import json
import os
import re
import resource
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import gatherd
from jobs import PROGRAMS, bare_round_seconds, cpu_seconds, own_chief, require
from timing import medians, report, report_limit

RANKS, RELAYS, PROCESSES, CORES = 1024, 32, 4, 2
ROUNDS = 300
# Of the model's network.
LATENCY_NS = 100_000


@dataclass
class Outcome:
    round_seconds: float
    # The chief's CPU time in the steps, and with the ranks' joining and leaving.
    chief_seconds: float
    whole_seconds: float
    bits: object


def start_relay(stack: ExitStack, chief: str, path: str) -> None:
    command = (PROGRAMS / "gatherd", "relay", "--address", chief, "--bind", f"ipc://{path}")
    stack.callback(
        stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate
    )
    while not Path(path).exists():
        time.sleep(0.005)


def real_job(has_relays: bool, logs: bool) -> Outcome:
    """The chief is reached as from another host: by TCP, with a token, and with no lane."""
    with ExitStack() as stack:
        token = subprocess.check_output([PROGRAMS / "gatherd", "token"], text=True).strip()
        stack.enter_context(mock.patch.dict(os.environ, GATHERD_TOKEN=token))
        chief = stack.enter_context(own_chief("--bind", "tcp://127.0.0.1:0", "--no-shared-memory"))
        address = json.loads(Path(chief.dir, "chief.json").read_text())["address"]
        if has_relays:
            sockets = stack.enter_context(tempfile.TemporaryDirectory())
            for host in range(RELAYS):
                start_relay(stack, address, f"{sockets}/{host}")
            address = f"ipc://{sockets}/{{}}"
        arguments = (PROGRAMS / "relayed_workers", address, RANKS, PROCESSES, ROUNDS)
        command = [*map(str, arguments), *["log"] * logs]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as workers:
            lines = [(line, cpu_seconds(chief.pid)) for line in workers.stdout or ()]
        require(workers.returncode == 0, "the workers' exit code")
        (_, first), (_, last), (seconds, _), (result, _) = lines
        rows = [row | {"time": 0} for row in gatherd.read(chief.dir)]
        require(len(rows) == logs * (ROUNDS + 1), "the number of rows")
        require(not re.search("warning|error", Path(chief.dir, "chief.log").read_text()), "the log")
        return Outcome(float(seconds), last - first, cpu_seconds(chief.pid), (result, rows))


def median_jobs(logs: bool) -> list[Outcome]:
    """With relays and with none, in turns."""
    turns = [[real_job(has_relays, logs) for has_relays in (True, False)] for _ in range(3)]
    require(all(job.bits == turns[0][0].bits for turn in turns for job in turn), "a bit")
    return [
        Outcome(
            statistics.median(job.round_seconds for job in jobs),
            statistics.median(job.chief_seconds for job in jobs),
            statistics.median(job.whole_seconds for job in jobs),
            None,
        )
        for jobs in zip(*turns, strict=True)
    ]


def wake_up_seconds(trips: int = 20_000) -> float:
    """For each end of one, as a lane's socket carries it. A host's ranks are woken together, so
    no core idles in between, and one core stands for that."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        ours.close()
        while theirs.recv(1):
            theirs.send(b"!")
        os._exit(0)
    start = time.perf_counter()
    with ours, theirs:
        for _ in range(trips):
            ours.send(b"!")
            ours.recv(1)
    os.waitpid(child, 0)
    os.sched_setaffinity(0, cores)
    return (time.perf_counter() - start) / (4 * trips)


def message_seconds(rounds: int = 5000) -> float:
    """The CPU time for each end of one. Relays' messages come singly, and each wakes its receiver,
    as do the four of a bare round of two ranks."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    bare_round_seconds(2, 2, rounds)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / (8 * rounds)


def message_costs_ns() -> list[int]:
    ends = medians(message_seconds, wake_up_seconds, repeats=3)
    return [round(1e9 * seconds) for seconds in ends]


def simulated(ranks: int, on_a_host: int, costs_ns: list[int], cores: int = 0) -> dict[str, float]:
    arguments = (ranks, on_a_host, *costs_ns, LATENCY_NS, cores)
    figures: dict[str, float] = json.loads(
        subprocess.check_output([PROGRAMS / "simulated_tree", *map(str, arguments)])
    )
    return figures


def main() -> None:
    for logs, work in ((True, "`log` and `reduce`"), (False, "`reduce`")):
        relayed, direct = median_jobs(logs)
        title = f"1,024 workers behind 32 relays, {ROUNDS} steps of {work}"
        report(
            f"{title}: the chief's CPU", relayed.chief_seconds, "none", direct.chief_seconds, 0.07
        )
        report("with start and end", relayed.whole_seconds, "none", direct.whole_seconds, 0.07)
        report("a step of that", relayed.round_seconds, "none", direct.round_seconds, None)

    # The machine's speed drifts, so the model is made anew beside each real job.
    turns = []
    for _ in range(5):
        costs = message_costs_ns()
        model = simulated(RANKS, RANKS // RELAYS, costs, CORES)
        real = real_job(True, False)
        modelled = (model["round"], model["the chief's CPU in a round"])
        turns.append((*costs, *modelled, real.round_seconds, real.chief_seconds / ROUNDS))
    *ends, model_round, model_cpu, real_round, real_cpu = map(
        statistics.median, zip(*turns, strict=True)
    )
    costs_ns = [round(each) for each in ends]
    report_limit("each end of a message on bare libzmq", ends[0] / 1000, None, "µs")
    report_limit("each end of a wake-up on a Unix socket", ends[1] / 1000, None, "µs")
    report("the model of that job: a round", model_round, "real", real_round, None)
    report("the same: the chief's CPU", model_cpu, "real", real_cpu, None)

    base, more_hosts, more_ranks = (
        simulated(hosts * each, each, costs_ns)["the chief's CPU in a logged step"]
        for hosts, each in ((16, 8), (128, 8), (16, 64))
    )
    for more, seconds in (("hosts", more_hosts), ("ranks on each", more_ranks)):
        title = f"simulated, the chief's CPU in a logged step: 8 times the {more}"
        report(title, seconds, "16 hosts of 8", base, None)

    many, few = (simulated(size, 8, costs_ns) for size in (131_072, 13_107))
    report_limit("simulated, 131,072 ranks: a round of 20 floats", 1000 * many["round"], 50, "ms")
    report_limit("simulated: the slowest of 15", 1000 * many["slowest round"], None, "ms")
    report_limit("simulated: start-up", many["start-up"], 10, "s")
    report_limit("simulated: until all ranks are told of a dead one", many["death"], 2, "s")
    report_limit("simulated: from `log` to its row", many["row"], None, "s")
    idle = 100 * many["the chief's CPU in an idle second"]
    report_limit("simulated: the chief under heartbeats alone", idle, None, "% of a core")
    for work in ("round", "start-up", "row"):
        report(f"simulated, 10 times the ranks: {work}", many[work], "13,107", few[work], 12)
