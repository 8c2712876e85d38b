"""The program of the bundle that scripts/gpu-check packs. Exits with 0 only if everything ran."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gatherd
from gatherd import _native

BUNDLE = Path(__file__).resolve().parent
NO_GPU = 3


def stage(title, command, seconds):
    """Each has a process of its own, since a fault on the device ends CUDA for the process."""
    print(f"\n== {title}", flush=True)
    start = time.monotonic()
    try:
        environment = os.environ | {"PYTHONPATH": str(BUNDLE)}
        passed = (
            subprocess.run(command, cwd=BUNDLE, env=environment, timeout=seconds).returncode == 0
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        print(error)
        passed = False
    return passed, f"{'passed' if passed else 'FAILED'}: {title} ({time.monotonic() - start:.0f} s)"


def main():
    with tempfile.TemporaryDirectory() as run:
        with gatherd.connect(dir=run, rank=0, world_size=1) as w:
            assert w.reduce({"x": gatherd.sum(2)}) == {"x": 2}
        print(f"gatherd {gatherd.__version__} works on the CPU")
        if problem := _native.shim_problem(0):
            print(f"no GPU found: {problem}")
            return NO_GPU

        python = sys.executable
        checks = "import gpu_checks as g, torch; print(torch.cuda.get_device_name())\n"
        checks += "for check in g.CHECKS: print(check.__name__, flush=True); g.run(check)"
        example = [python, "-m", "gatherd", "run", "--dir", f"{run}/ddp", "--", python, "ddp.py"]
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        # The limits add up to less than 8 minutes.
        results = [
            stage("checks", [python, "-c", checks], 100),
            stage("benchmark", [python, "tensors.py"], 70),
            stage("the DDP example", example, 50),
        ]
        for tool, seconds in (("memcheck", 80), ("racecheck", 110), ("synccheck", 60)):
            options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=gatherd"]
            options += ["--target-processes", "application-only"]
            results.append(
                stage(
                    f"compute-sanitizer {tool}",
                    [sanitizer, *options, python, "gpu_checks.py"],
                    seconds,
                )
            )
    print("", *(line for _, line in results), sep="\n")
    return 0 if all(passed for passed, _ in results) else 1


sys.exit(main())
