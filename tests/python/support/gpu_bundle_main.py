"""The program of the bundle that scripts/gpu-check packs.

It runs every stage, each in a process of its own, since a fault on the device ends CUDA for the
process. It ends with a table, and exits with 0 only if no row failed. Arguments choose the
stages whose titles contain one of them.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
NO_GPU = 3
BENCHMARK_ROWS = 9
RESULTS = {True: "passed", False: "FAILED", None: "skipped"}
# In a process of its own: a GPU in exclusive-process mode would admit no stage beside this one.
DESCRIBE_GPU = f"""
import sys, gatherd
if problem := gatherd._native.shim_problem(0):
    print("no GPU found:", problem)
    sys.exit({NO_GPU})
import torch
print(torch.cuda.get_device_name() + ", PyTorch", torch.__version__)
"""


def output_of(command, seconds):
    """What it printed, and why it failed if it did."""
    paths = os.pathsep.join(filter(None, [str(BUNDLE), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command, cwd=BUNDLE, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            code = process.wait(seconds)
            failure = f"exit code {code}" if code else ""
        except OSError as error:
            failure = str(error)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            failure = f"not done in {seconds} s"
        log.seek(0)
        output = log.read()
    print(output[-4000:], end="", flush=True)
    return output, failure


# A stage returns rows of a title, whether it passed or None if it was skipped, and a remark.


def command_stage(title, command, seconds):
    output, failure = output_of(command, seconds)
    if not failure and (skipped := re.search(r"^skipped: (.*)", output, re.MULTILINE)):
        return [(title, None, skipped[1])]
    return [(title, not failure, failure)]


def sanitizer_stage(title, sanitizer, program, seconds):
    trial = "import torch; print(torch.ones(2, device='cuda').sum().item())"
    output, failure = output_of([*sanitizer, sys.executable, "-c", trial], seconds)
    if failure:
        reason = "".join(output.strip().splitlines()[1:2]) or failure
        return [(title, None, f"it does not run here even without gatherd: {reason}")]
    return command_stage(title, [*sanitizer, *program], seconds)


def benchmark_stage(title, command, seconds):
    output, failure = output_of(command, seconds)
    cells = [line.split(" | ") for line in output.splitlines() if line.startswith("| GPU")]
    rows = [
        (
            work[2:],
            target.endswith(", met |"),
            f"{ours}, {ratio} times {peer}; at most {target[:-2]}",
        )
        for work, ours, peer, _, ratio, target in cells
    ]
    if failure or len(rows) != BENCHMARK_ROWS:
        rows.append((title, False, failure or f"{len(rows)} of {BENCHMARK_ROWS} rows"))
    return rows


def example_stage(title, script, seconds):
    from gpu_checks import problems_of

    with tempfile.TemporaryDirectory() as run:
        launch = [
            sys.executable,
            "-m",
            "gatherd",
            "run",
            "-n",
            "1",
            "--dir",
            run,
            "--",
            sys.executable,
        ]
        output, failure = output_of([*launch, *script], seconds)
        if not failure and ("trained on cuda" not in output or "waits for the device" in output):
            failure = "the shim was not used"
        failure = failure or "".join(map(str, problems_of(run)[:1]))
    return [(title, not failure, failure)]


def all_stages():
    from gpu_checks import CHECKS

    python = sys.executable
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    language_model = ["language_model.py", "--tensor-parallel", "1", "--steps", "30"]
    stages = [
        *(
            (
                command_stage,
                check.__name__.replace("_", " "),
                [python, "gpu_checks.py", check.__name__],
                90,
            )
            for check in CHECKS
        ),
        (
            benchmark_stage,
            "benchmark",
            [python, "-c", "import tensors; tensors.main(cpu=False)"],
            120,
        ),
        (example_stage, "the DDP example", ["ddp.py"], 90),
        (example_stage, "the language model", language_model, 240),
    ]
    for tool in ("memcheck", "racecheck", "synccheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=gatherd"]
        options += ["--target-processes", "application-only"]
        commands = [sanitizer, *options], [python, "gpu_checks.py"]
        stages.append((sanitizer_stage, f"compute-sanitizer {tool}", *commands, 240))
    return {title: partial(stage, title, *arguments) for stage, title, *arguments in stages}


def run_stages(stages, wanted=()):
    """Prints the table, and returns the exit code."""
    rows = []
    for title, stage in stages.items():
        if wanted and not any(word in title for word in wanted):
            continue
        print(f"\n== {title}", flush=True)
        start = time.monotonic()
        try:
            rows += stage()
        except Exception as error:
            rows.append((title, False, repr(error)))
        print(f"({time.monotonic() - start:.0f} s)")
    print("\n| Check | Result | Remark |\n|---|---|---|")
    for title, passed, remark in rows:
        print(f"| {title} | {RESULTS[passed]} | {remark} |")
    if wanted:
        print("Only some stages were run.")
    results = {passed for _, passed, _ in rows}
    return 0 if True in results and False not in results else 1


def main():
    [module] = (BUNDLE / "gatherd").glob("_native.*.so")
    if f"-{sys.version_info[0]}{sys.version_info[1]}-" not in module.name:
        version = "{}.{}".format(*sys.version_info)
        return f"This bundle has {module.name}; pack it again with PYTHON_VERSION={version}."
    import gatherd

    with (
        tempfile.TemporaryDirectory() as run,
        gatherd.connect(dir=run, rank=0, world_size=1) as w,
    ):
        assert w.reduce({"x": gatherd.sum(2)}) == {"x": 2}
    print(f"gatherd {gatherd.__version__} works on the CPU")
    if output_of([sys.executable, "-c", DESCRIBE_GPU], 120)[1]:
        return NO_GPU
    return run_stages(all_stages(), sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
