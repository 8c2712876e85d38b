"""Plants pauses, hangs and slow ranks in PyTorch jobs, and checks what gatherd makes of them.

bench/run pauses --accounts 20 --healthy 100 --hangs 20 --slow 10 --at-once 5
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from drills import PROGRAM, preloaded_python

JOB = Path(__file__).with_name("paused_job.py")
STALL_AFTER = 2
USUAL = {
    "size": 2,
    "rank": 1,
    "pausing_rank": 0,
    "first": 0,
    "steps": 20,
    "step_seconds": 0.02,
    "data": 0,
    "slow_from": 0,
    "pauses": {},
    "hang": None,
    "hang_at": None,
}
# The functions of the job in which each kind's time is spent.
FUNCTIONS = {
    "data": "__getitem__",
    "checkpoint": "__reduce__",
    "evaluation": "compute_for",
    "compile": "slow_backend",
}
Plan = dict[str, Any]


def run_job(
    python: list[str], scratch: Path, plan: Plan, *flags: str, until: str = ""
) -> list[tuple[float, dict[str, Any]]]:
    """The findings that `--on-finding` got, with their times. One of the kind `until` ends it."""
    plan = USUAL | plan | {"scratch": str(scratch)}
    announced = scratch / "announced"
    announced.touch()
    launch = ("run", f"-n{plan['size']}", "--dir=run", f"--stall-after={STALL_AFTER}", "--grace=1")
    hook = "--on-finding=(date +%s.%N; cat) >> announced"
    command = [str(PROGRAM), *launch, hook, *flags, "--", *python, str(JOB), json.dumps(plan)]
    with (
        (scratch / "output").open("ab") as output,
        subprocess.Popen(command, cwd=scratch, stdout=output, stderr=output) as job,
    ):
        deadline = time.monotonic() + 180
        while job.poll() is None and time.monotonic() < deadline:
            if until and f'"kind":"{until}"' in announced.read_text():
                break
            time.sleep(0.05)
        job.terminate()
    lines = announced.read_text().splitlines()
    return [(float(a), json.loads(b)) for a, b in zip(lines[::2], lines[1::2], strict=True)]


def answer_of(command: str, scratch: Path) -> dict[str, Any]:
    words = [str(PROGRAM), command, "--json", str(scratch / "run")]
    return dict(json.loads(subprocess.run(words, capture_output=True, check=False).stdout))


def stopwatches(scratch: Path) -> list[tuple[str, int, float, float]]:
    return [tuple(json.loads(line)) for line in (scratch / "stopwatch").read_text().splitlines()]


def true_account(scratch: Path, resumed: tuple[float, int] | None) -> Counter[str]:
    """`resumed` says when a second attempt was launched, and from which step."""
    events = stopwatches(scratch)
    restart, first = resumed or (0, 0)
    logged = [(step, end) for kind, step, _, end in events if kind == "logged" and end < restart]
    spent: Any = Counter()
    for kind, step, began, end in events:
        if kind != "logged" and not (began < restart and first <= step <= logged[-1][0]):
            spent[kind] += end - began
    if resumed:
        spent["redone"] = logged[-1][1] - dict(logged)[first - 1]
    return Counter(spent)


def check_account(python: list[str], scratch: Path, seed: int, seconds: float = 60) -> Plan:
    """The worst error of a kind as a share of the wall time, and whether the top line is right."""
    choose = random.Random(seed)
    largest = list(FUNCTIONS)[seed % len(FUNCTIONS)]
    budget = {kind: seconds * choose.uniform(0.04, 0.14) for kind in FUNCTIONS}
    budget[largest] = 0.4 * seconds
    steps, size = int(2 * seconds), choose.randint(2, 4)
    plan = {kind: total / 2 for kind, total in budget.items()} | {"data": budget["data"] / steps}
    plan_of_steps: Plan = {
        "size": size,
        "rank": choose.randrange(size),
        "steps": steps,
        "step_seconds": 0.12,
        "pauses": {kind: choose.sample(range(2, steps), 2) for kind in list(FUNCTIONS)[1:]},
    }
    plan |= plan_of_steps
    resumed = None
    if seed % 3 == 1:
        run_job(python, scratch, plan | {"hang": "kill", "hang_at": steps // 2}, "--stall-after=30")
        resumed = time.time(), steps // 3
    run_job(python, scratch, plan | {"first": resumed[1] if resumed else 0}, "--stall-after=30")
    account, truth = answer_of("time", scratch), true_account(scratch, resumed)
    errors = {kind: account["spent"][kind] - truth[kind] for kind in (*FUNCTIONS, "redone")}
    return {
        "error": max(map(abs, errors.values())) / account["seconds"],
        "has_the_line": account["places"][0]["function"] == FUNCTIONS[largest],
        "details": (errors, account["spent"], account["places"][:2]),
    }


def check_healthy(python: list[str], scratch: Path, seed: int) -> Plan:
    kind = ("checkpoint", "evaluation", "compile", "download", "in_a_child")[seed % 5]
    plan = {kind: 5 * STALL_AFTER, "pauses": {kind: [seed % 7]}, "steps": 10, "size": 2 + seed % 2}
    findings = run_job(python, scratch, plan, "--stop-after=0.5")
    is_sound = answer_of("status", scratch)["outcome"] == "completed" and not findings
    return {"is_sound": is_sound, "details": (kind, findings)}


def check_hang(python: list[str], scratch: Path, seed: int) -> Plan:
    hang = ("sleep", "lock", "pipe", "gil", "loop")[seed % 5]
    plan: Plan = {"hang": hang, "hang_at": 10, "size": 3}
    if seed % 2:
        plan |= {"checkpoint": 2 * STALL_AFTER, "pauses": {"checkpoint": [10]}, "pausing_rank": 1}
    when, finding = run_job(python, scratch, plan, until="stuck")[0]
    is_right = (finding["ranks"], finding["certain"]) == ([1], hang != "loop")
    delay = when - float((scratch / "planted").read_text())
    return {"hang": hang, "is_right": is_right, "delay": delay, "details": finding["text"]}


def check_slow(python: list[str], scratch: Path, seed: int) -> Plan:
    choose = random.Random(seed)
    plan = {"size": choose.randint(2, 4), "data": choose.uniform(0.1, 0.3), "slow_from": 100}
    when, finding = run_job(python, scratch, plan | {"steps": 10_000}, until="slow")[0]
    began = next(began for kind, _, began, _ in stopwatches(scratch) if kind == "data")
    is_right = finding["ranks"] == [1] and "in __getitem__ at" in finding["text"]
    return {"is_right": is_right, "delay": when - began, "details": finding["text"]}


def run_check(check: Any, python: list[str], seed: int) -> Plan:
    with tempfile.TemporaryDirectory() as scratch:
        result: Plan = check(python, Path(scratch), seed)
    print(check.__name__, seed, result, file=sys.stderr, flush=True)
    return result


def tell_of_delays(title: str, results: list[Plan]) -> None:
    if delays := [one["delay"] for one in results]:
        right = sum(one["is_right"] for one in results)
        print(f"{title}: {right} of {len(results)} right, after a median of", end=" ")
        print(f"{statistics.median(delays):.1f} s and at most {max(delays):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--accounts", "--healthy", "--hangs", "--slow"):
        parser.add_argument(flag, type=int, default=5, help="how many such jobs")
    parser.add_argument("--at-once", type=int, default=1, help="how many jobs run side by side")
    options = parser.parse_args()
    with preloaded_python() as python, ThreadPoolExecutor(options.at_once) as pool:

        def results(check: Any, count: int) -> list[Plan]:
            return list(pool.map(partial(run_check, check, python), range(count)))

        if accounts := results(check_account, options.accounts):
            worst = max(one["error"] for one in accounts)
            lines = sum(one["has_the_line"] for one in accounts)
            print(f"accounts: no kind is off by over {worst:.1%} of the wall time,", end=" ")
            print(f"and the top line is right in {lines} of {len(accounts)}")
        if healthy := results(check_healthy, options.healthy):
            sound = sum(one["is_sound"] for one in healthy)
            print(f"runs with a long pause that get no finding: {sound} of {len(healthy)}")
        hangs = results(check_hang, options.hangs)
        tell_of_delays("hangs", [one for one in hangs if one["hang"] != "loop"])
        tell_of_delays("endless loops", [one for one in hangs if one["hang"] == "loop"])
        tell_of_delays("slow ranks", results(check_slow, options.slow))


if __name__ == "__main__":
    main()
