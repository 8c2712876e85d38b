"""Plants faults in real PyTorch jobs, and reads the verdict after each job has gone.

    bench/run drills --drills 300 --healthy 100 --stopped 20

A seed picks the launcher, backend, layout and number of ranks, and the fault's rank and moment.
With --exec the job never imports gatherd, and runs under `gatherd exec -- torchrun`.
"""

import argparse
import itertools
import json
import os
import random
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gatherd

PROGRAM = Path(gatherd.__file__).parent / "bin" / "gatherd"
# The kind and the cause of the right finding.
FAULTS = {
    **dict.fromkeys(("kill", "segfault", "leak", "abort"), ("died", "unknown")),
    **dict.fromkeys(("exception", "lookalike", "finally", "after_close"), ("raised", "code")),
    **dict.fromkeys(("exit", "before_connect"), ("raised", "unknown")),
    **dict.fromkeys(("skip", "size", "new_group", "extra_recv"), ("mismatch", "code")),
    **dict.fromkeys(("loader", "gil", "stopped_device", "dead_link"), ("stuck", "unknown")),
    **dict.fromkeys(("all_stuck", "before_init", "hang_then_error"), ("stuck", "unknown")),
    "thread": ("stuck", "code"),
    "loader_worker": ("stuck", "loader"),
    "stop": ("frozen", "unknown"),
    "slow": ("slow", "unknown"),
    "nan": ("nonfinite", "unknown"),
    "spike": ("spike", "unknown"),
    "bit": ("diverged", "unknown"),
    "sticky_error": ("raised", "gpu"),
    "out_of_memory": ("raised", "gpu_memory"),
}
# No evidence tells the planted rank from its peers.
UNCERTAIN = ("new_group", "extra_recv", "dead_link", "all_stuck")
OF_A_DEVICE = ("stopped_device", "sticky_error", "out_of_memory", "dead_link", "abort")
IN_PIPELINES = ("kill", "segfault", "exception", "exit", "loader", "lookalike", "thread")
DEATHS = ("kill", "segfault", "leak")
HANGS = ("stop", "loader", "gil", "stopped_device", "dead_link", "thread", "loader_worker")
# How a healthy job is stopped from outside.
STOPS = ("Ctrl-C", "SIGTERM to the launcher", "SIGTERM to all", "SIGTERM to ranks that save")


def plan_for(seed: int, fault: str | None, most_ranks: int = 6) -> dict[str, Any]:
    choose = random.Random(f"{seed} {fault}")
    # A sharded model has no replicas.
    layouts = ["ddp", "subgroups", *(["fsdp2"] if fault != "bit" else [])]
    layouts += ["pipeline"] if fault is None or fault in IN_PIPELINES else []
    layout = "pipeline" if fault == "extra_recv" else choose.choice(layouts)
    # The stand-in notices completion late, so only a timer would show a slow rank on it.
    backends = ["gloo"] if fault == "slow" else ["gloo", "standin"]
    sizes = range(4, most_ranks + 1, 2) if layout == "subgroups" else range(3, most_ranks + 1)
    size = choose.choice(sizes)
    # No other launcher tells of a rank that never connects.
    launchers = ["gatherd run", *(["torchrun"] if fault != "before_connect" else [])]
    rank = choose.randrange(fault == "extra_recv", size)
    return {
        "seed": seed,
        "fault": fault,
        "launcher": choose.choice(launchers),
        "layout": layout,
        "backend": "standin" if fault in OF_A_DEVICE else choose.choice(backends),
        "depth": choose.choice([1, 4, 12]),
        "size": size,
        "rank": rank,
        "second_rank": (rank + 1) % size if fault == "hang_then_error" else None,
        "stopped_by": None,
        "step": choose.randrange(15, 30),
        "moment": choose.choice(["before the forward", "before the backward", "after the update"]),
        "closes": choose.choice(["with", "finally", "never"]),
        "skipped": choose.choice([None, 0, 1]) if layout == "subgroups" else None,
        "odd_size": choose.choice([32, 128]),
        "delay": choose.uniform(0.1, 0.3),
        "hangs": [*HANGS, "skip", "size", "finally", "new_group", "extra_recv"],
        "timeout": 7,
        "seconds": {None: 10, "slow": 120}.get(fault, 0),
    }


def unedited(plan: dict[str, Any]) -> dict[str, Any]:
    plan = plan | {"under_exec": True, "launcher": "torchrun", "closes": "never"}
    if plan["fault"] == "before_connect":
        # Only a torchrun that has started below this `exec` tells it the exit codes.
        plan["python"] = [sys.executable]
    return plan


@dataclass
class Result:
    plan: dict[str, Any]
    status: dict[str, Any]
    output: str
    # When each finding was announced, in seconds after the fault, and the finding.
    announced: list[tuple[float, dict[str, Any]]]

    @property
    def is_right(self) -> bool:
        findings = self.status["findings"]
        named = [(one["kind"], one["ranks"]) for one in findings]
        if self.plan["stopped_by"]:
            is_stop = [kind for kind, _ in named] == ["stopped"]
            return is_stop and self.status["outcome"] == "interrupted"
        if self.plan["fault"] is None:
            return not findings and self.status["outcome"] == "completed"
        if self.plan["second_rank"] is not None:
            both = [("raised", [self.plan["second_rank"]]), ("stuck", [self.plan["rank"]])]
            return sorted(named) == both
        return bool(findings) and self._names_the_fault(findings[0])

    def _names_the_fault(self, finding: dict[str, Any]) -> bool:
        fault, rank = self.plan["fault"], self.plan["rank"]
        is_among = fault in UNCERTAIN and rank in finding["ranks"] and not finding["certain"]
        # Under `exec`, a rank that hangs before init_process_group has not connected.
        is_unseen = fault == "before_init" and self.plan.get("under_exec")
        is_alike = (finding["kind"], finding["cause"]) == FAULTS["stop" if is_unseen else fault]
        # The watchdog may come upon the device's error before the host does.
        is_alike |= (fault, finding["kind"], finding["cause"]) == ("sticky_error", "died", "gpu")
        return is_alike and (finding["ranks"] == [rank] or is_among)

    @property
    def delay(self) -> float | None:
        return next((when for when, one in self.announced if self._names_the_fault(one)), None)

    @property
    def false_accusations(self) -> list[dict[str, Any]]:
        """The faults that were announced at any time, and name no planted rank."""
        planted = {self.plan["rank"], self.plan["second_rank"]} if self.plan["fault"] else set()
        return [
            one for _, one in self.announced if one["fault"] and planted.isdisjoint(one["ranks"])
        ]

    @property
    def rank_named_by_launcher(self) -> int | None:
        torchrun = r"Root Cause \(first observed failure\):.*?rank +: (\d+)"
        own = r"gatherd: error: rank (\d+) (?:exited|was killed)"
        pattern = torchrun if self.plan["launcher"] == "torchrun" else own
        found = re.search(pattern, self.output, re.DOTALL)
        return int(found[1]) if found else None


@contextmanager
def preloaded_python(*more_modules: str, with_hooks: bool = False) -> Iterator[list[str]]:
    """What to run in place of Python."""
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, str(Path(__file__).with_name("preloaded.py"))]
        address = f"{folder}/socket"
        launcher = [str(PROGRAM), "exec", "--"] if with_hooks else []
        with subprocess.Popen(
            [*launcher, *program, "serve", address, *more_modules],
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        ) as server:
            try:
                if server.stdout is None or not server.stdout.readline():
                    raise RuntimeError("preloaded.py has not started")
                yield [*program, address]
            finally:
                server.terminate()


def command_for(plan: dict[str, Any]) -> list[str]:
    python = plan.get("python", [sys.executable])
    script, *arguments = plan.get("job") or ["drill_job.py", json.dumps(plan)]
    job = [*python[1:], str(Path(__file__).with_name(script)), *arguments]
    size = str(plan["size"])
    if plan["launcher"] == "torchrun":
        local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun = [*python, "-m", "torch.distributed.run", *local, "--nproc-per-node", size, *job]
        under_exec = [str(PROGRAM), "exec", "--dir", f"{plan['scratch']}/run", "--"]
        return [*under_exec, *torchrun] if plan.get("under_exec") else torchrun
    run = [str(PROGRAM), "run", "-n", size, "--dir", f"{plan['scratch']}/run", "--"]
    return [*run, sys.executable, *job]


def status_of(scratch: Path, *flags: str) -> dict[str, Any]:
    command = [str(PROGRAM), "status", "--json", *flags, str(scratch / "run")]
    return dict(json.loads(subprocess.run(command, capture_output=True, check=False).stdout))


def stop_if_due(plan: dict[str, Any], scratch: Path, launcher: subprocess.Popen[bytes]) -> None:
    """Stops a healthy job at its step, and one that no timeout would end at its finding."""
    if plan["fault"] not in ("all_stuck", "before_init") and not plan["stopped_by"]:
        return
    sign = scratch / ("announced" if plan["fault"] else "planted")
    deadline = time.monotonic() + 120
    while not sign.exists() and launcher.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
    how = plan["stopped_by"] or STOPS[plan["seed"] % 2]
    if how in ("SIGTERM to all", "SIGTERM to ranks that save"):
        for rank in status_of(scratch)["ranks"]:
            os.kill(rank["pid"], signal.SIGTERM)
    if how != "SIGTERM to ranks that save":
        launcher.send_signal(signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)


def run_drill(plan: dict[str, Any], scratch: Path) -> Result:
    plan = plan | {"scratch": str(scratch)}
    announced, planted = scratch / "announced", scratch / "planted"
    environment = os.environ | {
        "GATHERD_STALL_AFTER": "2",
        "GATHERD_ON_FINDING": f"(date +%s.%N; cat) >> {shlex.quote(str(announced))}",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "4",
    }
    with (scratch / "output").open("wb") as file:
        launcher = subprocess.Popen(command_for(plan), stdout=file, stderr=file, env=environment)
    try:
        stop_if_due(plan, scratch, launcher)
        launcher.wait(300)
    finally:
        launcher.kill()
    output = (scratch / "output").read_text(errors="replace")
    log, deadline = scratch / "run" / "chief.log", time.monotonic() + 90
    # `exec` waits for its chief, and has none if no rank has connected.
    while not (plan.get("under_exec") or (log.exists() and "stopped: " in log.read_text())):
        if time.monotonic() > deadline:
            raise RuntimeError(f"the chief has not stopped:\n{plan}\n{output}")
        time.sleep(0.05)
    lines = announced.read_text().splitlines() if announced.exists() else []
    start = float(planted.read_text()) if planted.exists() else 0
    pairs = zip(lines[::2], lines[1::2], strict=True)
    told = [(float(when) - start, json.loads(finding)) for when, finding in pairs]
    told = [(when, finding) for when, finding in told if not finding.get("withdrawn")]
    return Result(plan, status_of(scratch, "--stacks"), output, told)


def run_and_tell(plan: dict[str, Any]) -> Result:
    scratch = Path(tempfile.mkdtemp(prefix="drill-"))
    result = run_drill(plan, scratch)
    if result.is_right and not result.false_accusations:
        shutil.rmtree(scratch)
    else:
        for finding in result.false_accusations:
            print(f"ACCUSED: seed {plan['seed']}: {finding['text']}", file=sys.stderr)
        print(f"seed {plan['seed']} is kept in {scratch}", file=sys.stderr)
    findings = result.status["findings"]
    planted = f"{plan['fault']} on rank {plan['rank']}" if plan["fault"] else "healthy"
    planted = plan["stopped_by"] or planted
    print(
        f"{'right' if result.is_right else 'WRONG'}: seed {plan['seed']}, {planted} of "
        f"{plan['size']}, {plan['layout']}, {plan['backend']}, {plan['launcher']}, "
        f"closes: {plan['closes']}:",
        findings[0]["text"] if findings else "no finding",
        file=sys.stderr,
    )
    return result


def count(results: list[Result], holds: Any) -> str:
    return f"{sum(map(holds, results))} of {len(results)}"


def report(results: list[Result]) -> None:
    drills = [result for result in results if result.plan["fault"]]
    stopped = [result for result in results if result.plan["stopped_by"]]
    healthy = [r for r in results if not r.plan["fault"] and not r.plan["stopped_by"]]
    print("on the stand-in:", count(results, lambda r: r.plan["backend"] == "standin"))
    print("the first finding is right:", count(drills, lambda r: r.is_right))
    print(
        "another rank was accused on the way:", count(drills, lambda r: bool(r.false_accusations))
    )
    for launcher in ("torchrun", "gatherd run"):
        own = [result for result in drills if result.plan["launcher"] == launcher]
        naming = [result for result in own if result.rank_named_by_launcher is not None]
        right = count(naming, lambda r: r.rank_named_by_launcher == r.plan["rank"])
        print(f"{launcher} itself names the rank: {right}, and none in {len(own) - len(naming)}")
    print("healthy runs with no finding:", count(healthy, lambda r: r.is_right))
    print("stops that are found as such:", count(stopped, lambda r: r.is_right))
    at_fault = count(healthy + stopped, lambda r: bool(r.false_accusations))
    print("of both, with a fault at any time:", at_fault)
    for name, faults in (("a death", DEATHS), ("a hang", HANGS), ("a slow rank", ("slow",))):
        delays = [r.delay for r in drills if r.plan["fault"] in faults and r.delay is not None]
        if delays:
            print(
                f"from {name} to its finding: median {statistics.median(delays):.2f} s, "
                f"at most {max(delays):.2f} s"
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drills", type=int, default=len(FAULTS))
    parser.add_argument("--healthy", type=int, default=1)
    parser.add_argument("--stopped", type=int, default=1, help="healthy jobs to stop from outside")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--at-once", type=int, default=1, help="how many jobs run side by side")
    parser.add_argument("--preload", action="store_true", help="import PyTorch once, and fork")
    parser.add_argument("--exec", action="store_true", help="with a job that is not edited")
    options = parser.parse_args()
    if options.exec:
        # It takes the SDK's `same` to see a flipped bit.
        options.faults = [fault for fault in options.faults if fault != "bit"]
    seeds = itertools.count(options.first_seed)
    plans = [
        plan_for(seed, options.faults[seed % len(options.faults)])
        for seed in itertools.islice(seeds, options.drills)
    ]
    plans += [plan_for(seed, None) for seed in itertools.islice(seeds, options.healthy)]
    plans += [
        plan_for(seed, None) | {"stopped_by": STOPS[seed % len(STOPS)], "seconds": 300}
        for seed in itertools.islice(seeds, options.stopped)
    ]
    with (
        preloaded_python(with_hooks=options.exec)
        if options.preload
        else nullcontext([sys.executable]) as python,
        ThreadPoolExecutor(options.at_once) as pool,
    ):
        plans = [plan | {"python": python} for plan in plans]
        results = list(pool.map(run_and_tell, map(unedited, plans) if options.exec else plans))
    report(results)
    print("findings among 10,000 simulated ranks: ", end="", flush=True)
    subprocess.run([PROGRAM.resolve().with_name("verdict_time")], check=True)
    return 0 if all(result.is_right for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
