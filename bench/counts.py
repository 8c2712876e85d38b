"""The instructions for a call with 20 values, as Valgrind counts them. Waiting is left out.

Each figure is the difference between a long job and a short one, so starting and ending cancel.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobs import PROGRAMS
from timing import report_limit

SHORT, LONG = 2000, 12_000
WAITS = (
    "LaneListener::wait",
    "::await_bytes_beyond",
    "WorkerLane::prepare_to_sleep",
    "Doorbell::wait_with",
)

RANK = """if True:
    import sys, gatherd
    rank, calls, work = int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    values = {f"metric_{index}": index + rank / 3 for index in range(20)}
    with gatherd.connect(dir=sys.argv[1], rank=rank, world_size=2) as w:
        for step in range(calls):
            w.reduce(values) if work == "reduce" else w.log(values, step)"""


def counted(output: Path) -> list[str | Path]:
    waits = [f"--toggle-collect=*{name}(*" for name in WAITS]
    flags = ["--tool=callgrind", "-q", "--separate-threads=yes", "--fair-sched=yes"]
    return ["valgrind", *flags, *waits, "--collect-atstart=yes", f"--callgrind-out-file={output}"]


def main_threads(scratch: Path, calls: int, work: str) -> list[int]:
    """Of the chief, and of rank 0."""
    run, outputs = scratch / f"{work}-{calls}", [scratch / "chief", scratch / "rank"]
    command = [
        f"{PROGRAMS}/gatherd",
        "chief",
        f"--dir={run}",
        "--exit-when-done",
        "--log-level=error",
    ]
    with subprocess.Popen([*counted(outputs[0]), *command], stderr=subprocess.PIPE) as chief:
        while chief.poll() is None and not (run / "chief.json").exists():
            time.sleep(0.1)
        rank: list[str | Path] = [sys.executable, "-c", RANK, run]
        with subprocess.Popen([*rank, "1", str(calls), work]):
            environment = ["env", "PYTHONHASHSEED=0", "OPENBLAS_NUM_THREADS=1"]
            subprocess.run(
                [*environment, *counted(outputs[1]), *rank, "0", str(calls), work], check=True
            )
    texts = (Path(f"{output}-01").read_text() for output in outputs)
    return [int(re.findall(r"^totals: (\d+)", text, re.MULTILINE)[0]) for text in texts]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for work, names, most in (
            ("reduce", ("the chief", "a Python rank"), 8000),
            ("log", ("the chief's main thread",), None),
        ):
            short, long = (main_threads(Path(scratch), calls, work) for calls in (SHORT, LONG))
            for name, few, many in zip(names, short, long, strict=False):
                each = (many - few) / (LONG - SHORT)
                report_limit(
                    f"`{work}` of 20 floats by 2 ranks, in {name}",
                    each / 1000,
                    most and most / 1000,
                    "thousand instructions",
                )
