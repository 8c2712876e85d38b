"""Runs others' trainers unedited under `gatherd exec`, each under another launcher.

    bench/run trainers [TRAINER...]

The `auto` loss must agree with the trainer's own, and a planted NaN, hang and kill must each name
rank 1. Three of them need: pip install deepspeed trl timm
"""

import argparse
import collections
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gatherd
from jobs import PROGRAMS

GOOD_STEPS = 4
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
# Open MPI sets none of the variables that PyTorch reads.
AS_FOR_TORCH = 'RANK=$OMPI_COMM_WORLD_RANK LOCAL_RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=2 exec "$@"'
MPIRUN = (
    *("env", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=29517"),
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"),
    *("sh", "-c", AS_FOR_TORCH, "sh", sys.executable),
)
ACCELERATE = (sys.executable, "-m", "accelerate.commands.launch")
LAUNCHERS = {
    "transformers": ("torchrun", TORCHRUN),
    "lightning": ("its own launcher", (sys.executable,)),
    # That flag makes it start several processes, which then choose the CPU.
    "accelerate": ("accelerate launch", (*ACCELERATE, "--multi_gpu", "--num_processes=2")),
    "ignite": ("mp.spawn", (sys.executable,)),
    "deepspeed": ("torchrun", TORCHRUN),
    "trl": ("mpirun", MPIRUN),
    "timm": ("mpirun", MPIRUN),
}


def run(trainer: str, fault: str, scratch: Path) -> list[tuple[str, list[int]]]:
    """The findings. A hung job is stopped once it has one."""
    flags = ("--dir=run", "--stall-after=3", "--on-finding=cat >> announced")
    job = (*LAUNCHERS[trainer][1], Path(__file__).with_name("trainer_jobs.py"), trainer, fault)
    command = [str(word) for word in (PROGRAMS / "gatherd", "exec", *flags, "--", *job)]
    announced = scratch / "announced"
    announced.touch()
    with (
        (scratch / "output").open("wb") as output,
        subprocess.Popen(
            command, cwd=scratch, stdout=output, stderr=output, start_new_session=True
        ) as launch,
    ):
        deadline = time.monotonic() + 400
        while launch.poll() is None and time.monotonic() < deadline:
            has_hung = (scratch / "hangs").exists() and '"stuck"' in announced.read_text()
            if has_hung:
                break
            time.sleep(0.2)
        # A trainer may wait for the end of its step when it is asked to stop.
        for number in (signal.SIGTERM, signal.SIGKILL):
            if launch.poll() is None:
                os.killpg(launch.pid, number)
                wait_at_most(launch, 20)
    status = [str(PROGRAMS / "gatherd"), "status", "--json", str(scratch / "run")]
    answer = subprocess.run(status, capture_output=True, check=False).stdout
    findings = json.loads(answer)["findings"] if answer else []
    return [(one["kind"], one["ranks"]) for one in findings if one["certain"]]


def wait_at_most(process: subprocess.Popen[bytes], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)


def worst_difference(scratch: Path) -> float:
    """Relative, between the `auto` loss and the mean of what the trainer has reported."""
    if not (scratch / "losses").exists():
        return math.inf
    own = collections.defaultdict(list)
    for step, loss in map(json.loads, (scratch / "losses").read_text().splitlines()):
        own[step].append(loss)
    rows = (row for row in gatherd.read(scratch / "run") if row["phase"] == "auto")
    auto = {row["step"]: row["metrics"].get("loss", math.inf) for row in rows}
    ratios = (auto.get(step, math.inf) / statistics.fmean(own[step]) for step in range(GOOD_STEPS))
    return float(max(abs(ratio - 1) for ratio in ratios))


def check(trainer: str) -> bool:
    scratch = Path(tempfile.mkdtemp(prefix=f"{trainer}-"))
    findings = {}
    for fault in ("hang", "kill"):
        (scratch / fault).mkdir()
        findings[fault] = run(trainer, fault, scratch / fault)
    difference = worst_difference(scratch / "hang")
    nans = [ranks for kind, ranks in findings["hang"] if kind == "nonfinite"]
    named = (
        # A step that a scaler skips leaves no trace.
        nans[:1] == ([] if trainer == "deepspeed" else [[1]]),
        findings["hang"][:1] == [("stuck", [1])],
        findings["kill"] == [("died", [1])],
    )
    cells = ["rank 1" if is_right else "WRONG" for is_right in named]
    cells[0] = cells[0] if nans or not named[0] else "skipped"
    print(f"| {trainer} | {LAUNCHERS[trainer][0]} | {difference:.1g} | {' | '.join(cells)} |")
    print(f"{trainer}: {findings}, in {scratch}", file=sys.stderr, flush=True)
    return all(named) and difference < 1e-5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainers", nargs="*", metavar="TRAINER", help=", ".join(LAUNCHERS))
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    trainers = parser.parse_args().trainers or LAUNCHERS
    print("| Trainer | Launcher | The loss differs by | NaN | Hang | Kill |\n" + "|---" * 6 + "|")
    results = [check(trainer) for trainer in trainers]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
