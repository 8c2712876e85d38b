"""What `gatherd exec` adds to a DDP step, to the start of a rank, and to that of any Python."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gatherd
from jobs import PROGRAMS, require
from timing import report, report_limit

JOB = Path(__file__).with_name("unedited_job.py")


def output_of(*command: Any, under_exec: bool, steps: int | None = None) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        prefix = (PROGRAMS / "gatherd", "exec", "--dir=run", "--") if under_exec else ()
        result = subprocess.run([*prefix, *command], cwd=scratch, capture_output=True, check=False)
        require(result.returncode == 0, f"the job, which says {result.stderr.decode()},")
        if steps is not None:
            require(len(list(gatherd.read(f"{scratch}/run"))) >= steps, "the record")
        return json.loads(result.stdout)


def python_starts() -> None:
    """Runs below `exec`, and starts Pythons with and without its variables by turns."""
    plain = {name: value for name, value in os.environ.items() if "GATHERD" not in name}
    plain["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(":")[2]

    def seconds(code: str, variables: Any) -> tuple[float, float]:
        def used() -> float:
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        before = time.perf_counter(), used()
        subprocess.run([sys.executable, "-c", code], env=variables, check=True)
        return time.perf_counter() - before[0], used() - before[1]

    # The second loads the hooks, as an import of PyTorch does, after what that would import anyway.
    codes = (
        "pass",
        "import importlib.util as u, json, typing, contextlib, signal; u.find_spec('torch')",
    )
    added = []
    for code in codes:
        pairs = [(seconds(code, None), seconds(code, plain)) for _ in range(25)]
        added.append([statistics.median(a[i] - b[i] for a, b in pairs) for i in (0, 1)])
    print(json.dumps(added))


def main() -> None:
    any_python, with_hooks = output_of(sys.executable, __file__, under_exec=True)
    ours, plain = (output_of(sys.executable, JOB, "start", under_exec=x) for x in (True, False))
    for i, clock in enumerate(("", ", in CPU time")):
        added = ours[i] - plain[i] + with_hooks[i]
        report_limit(f"`exec` adds to the start of a rank{clock}", 1e3 * added, 100, "ms")
        report_limit(f"and to a Python that does not train{clock}", 1e3 * any_python[i], 5, "ms")
    step = output_of(sys.executable, JOB, "steps", under_exec=True, steps=500)
    plain_step = step["plain"]
    report(
        "a DDP step, 2 ranks, under `exec`",
        step["ratio"] * plain_step,
        "no hooks",
        plain_step,
        1.01,
    )
    report_limit("the CPU time of the hooks in it", 1e6 * step["hooks"], None, "µs")
    report_limit("and of gatherd's threads and the chief", 1e6 * step["background"], None, "µs")


if __name__ == "__main__":
    python_starts()
