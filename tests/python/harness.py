"""Runs jobs as real processes."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle

import gatherd

ROOT = Path(__file__).parents[2]
PROGRAM = Path(gatherd.__file__).parent / "bin" / "gatherd"
BUILT = PROGRAM.resolve().parent
PATIENT = 60


def wait_for(condition, what="the condition"):
    deadline = time.monotonic() + PATIENT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENT} s for {what}"
        time.sleep(0.01)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def error_of(call, *arguments, **options):
    """The gatherd error that the call must raise."""
    try:
        result = call(*arguments, **options)
    except gatherd.Error as error:
        return error
    raise AssertionError(f"expected an error, got {result!r}")


def cli(*arguments, **options):
    options = {"text": True, "capture_output": True, "timeout": 2 * PATIENT, **options}
    return subprocess.run([PROGRAM, *map(str, arguments)], check=False, **options)


class Process(subprocess.Popen):
    """A child whose output goes to a file, so that it never blocks on it."""

    def __init__(self, arguments, stem, env=None, **options):
        self.stem = stem
        with open(f"{stem}.log", "w") as log:
            environment = os.environ | {key: str(value) for key, value in (env or {}).items()}
            super().__init__(
                list(map(str, arguments)), stdout=log, stderr=log, env=environment, **options
            )

    @property
    def output(self):
        return Path(f"{self.stem}.log").read_text(errors="replace")

    def result(self):
        assert self.wait(2 * PATIENT) == 0, self.output
        return pickle.loads(Path(f"{self.stem}.result").read_bytes())


class Job:
    """A run directory, and the processes that a test starts for it."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.dir = scratch / "run"
        self.processes = []

    def spawn(self, *arguments, **options):
        stem = self.scratch / f"process-{len(self.processes)}"
        self.processes.append(Process(arguments, stem, **options))
        return self.processes[-1]

    def start_chief(self, *flags, **options):
        chief = self.spawn(PROGRAM, "chief", "--dir", self.dir, *flags, **options)
        wait_for(lambda: chief.poll() is not None or self.chief_file().get("pid") == chief.pid)
        assert chief.poll() is None, chief.output
        return chief

    def start(self, rank, size, body, env=None, **options):
        """Runs `body(worker)` as one rank, in a process of its own."""
        options = {"dir": str(self.dir), "rank": rank, "world_size": size, **options}
        stem = self.scratch / f"process-{len(self.processes)}"
        Path(f"{stem}.task").write_bytes(cloudpickle.dumps((body, options)))
        return self.spawn(sys.executable, Path(__file__).with_name("rank_main.py"), stem, env=env)

    def run(self, size, body, **options):
        """Each rank's result."""
        ranks = [self.start(rank, size, body, **options) for rank in range(size)]
        return [rank.result() for rank in ranks]

    def run_threads(self, size, body, **options):
        """The same with ranks that share this process, which saves importing PyTorch in each."""

        def one(rank):
            with self.connect(rank, size, **options) as worker:
                return body(worker)

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(one, range(size)))

    def connect(self, rank=0, size=1, **options):
        options = {"dir": self.dir, "timeout": PATIENT, "connect_timeout": PATIENT, **options}
        return gatherd.connect(rank=rank, world_size=size, **options)

    def rows(self):
        """As a strict JSON reader sees them."""

        def reject(word):
            raise AssertionError(f"{word} is not JSON")

        path = self.dir / "metrics.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [json.loads(line, parse_constant=reject) for line in lines]

    def attempts(self):
        return json.loads((self.dir / "run.json").read_text())["attempts"]

    def chief_log(self):
        path = self.dir / "chief.log"
        return path.read_text() if path.exists() else ""

    def chief_file(self):
        try:
            return json.loads((self.dir / "chief.json").read_text())
        except FileNotFoundError:
            return {}

    def end(self):
        for process in self.processes:
            if process.poll() is None and process.args[0] == str(PROGRAM):
                process.terminate()
                process.send_signal(signal.SIGCONT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(15)
            process.kill()
            process.wait()
        # A chief that one of the ranks started.
        if (pid := self.chief_file().get("pid")) and is_running(pid):
            with contextlib.suppress(OSError):
                if str(self.dir) in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(pid, signal.SIGTERM)
