"""Runs jobs as real processes."""

import contextlib
import fcntl
import json
import os
import pickle
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle

import gatherd

ROOT = Path(__file__).parents[3]
PROGRAM = Path(gatherd.__file__).parent / "bin" / "gatherd"
BUILT = PROGRAM.resolve().parent
LAUNCHED_RANK = Path(__file__).with_name("launched_rank.py")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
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


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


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


def peak_memory_of(*arguments):
    """In MiB, for a command of the program."""
    # A child's peak starts at the size of its parent, so that must be a small one.
    result = subprocess.run(
        ["/usr/bin/time", "-f", "%M", PROGRAM, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    )
    return int(result.stderr.split()[-1]) / 1024


def on_terminal(*arguments, columns=80, **variables):
    """What a command of the program shows on a terminal."""
    ours, theirs = pty.openpty()
    termios_size = struct.pack("4H", 24, columns, 0, 0)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, termios_size)
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    with (
        subprocess.Popen([PROGRAM, *map(str, arguments)], stdout=theirs, env=environment),
        open(ours, "rb", buffering=0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while data := screen.read(65536):
                shown += data
    return shown.decode().replace("\r\n", "\n")


def without_colour(text):
    return re.sub(r"\x1b\[\d+m", "", text)


def hang_after_step_41(w):
    w.log({"x": 1}, step=41)
    w.flush()
    print("hanging", flush=True)
    time.sleep(600)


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

    def succeed(self):
        assert self.wait(2 * PATIENT) == 0, self.output

    def result(self):
        self.succeed()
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

    def start(self, rank, size, body, env=None, wrapper=(), **options):
        """Runs `body(worker)` as one rank, in a process of its own."""
        options = {"dir": str(self.dir), "rank": rank, "world_size": size, **options}
        stem = self.scratch / f"process-{len(self.processes)}"
        Path(f"{stem}.task").write_bytes(cloudpickle.dumps((body, options)))
        main = Path(__file__).with_name("rank_main.py")
        return self.spawn(*wrapper, sys.executable, main, stem, env=env)

    def start_hanging(self, rank, size, **options):
        process = self.start(rank, size, hang_after_step_41, **options)
        wait_for(lambda: "hanging" in process.output)
        return process

    def run(self, size, body, **options):
        """Each rank's result."""
        ranks = [self.start(rank, size, body, **options) for rank in range(size)]
        return [rank.result() for rank in ranks]

    def run_threads(self, size, body, world_size=None, **options):
        """The same with ranks that share this process, which saves importing PyTorch in each."""

        def one(rank):
            with self.connect(rank, world_size or size, **options) as worker:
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

    def curve(self, key):
        """The key's current value at each step, as `export` gives them."""
        result = cli("export", "--format", "jsonl", self.dir)
        assert result.returncode == 0, result.stderr
        rows = map(json.loads, result.stdout.splitlines())
        return {row["step"]: row["metrics"][key] for row in rows if key in row["metrics"]}

    def adopt_default_directory(self):
        """Of the one run that a launch with no `dir` has made."""
        [self.dir] = (
            path for path in (self.scratch / "gatherd-runs").iterdir() if not path.is_symlink()
        )

    def launched_sizes(self):
        """The attempt and the world size of each row that launched_rank.py has logged."""
        return [(row["attempt"], row["ranks"]) for row in self.rows()]

    def write_rows(self, rows):
        """Makes a record by hand, from the fields that differ from the usual."""
        usual = {"time": 1.5, "attempt": 0, "source": "log", "phase": "train", "ranks": 1}
        self.dir.mkdir(exist_ok=True)
        with open(self.dir / "metrics.jsonl", "a") as file:
            file.writelines(json.dumps(usual | row) + "\n" for row in rows)

    def status(self, *flags):
        result = cli("status", "--json", self.dir, *flags)
        status = json.loads(result.stdout)
        assert result.returncode == (0 if status["healthy"] else 3), result.stderr
        return status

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
                    os.kill(pid, signal.SIGINT)


def checks_on_ranks(scratch, script, ranks, python):
    """Runs a script that calls `run_checks`. Returns each check's failures, from all ranks."""
    command = (*python, Path(__file__).with_name(script))
    launch = ("run", "-n", ranks, "--dir", scratch / "run", "--", *command)
    result = cli(*launch, cwd=scratch, timeout=10 * PATIENT)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    reports = [json.loads(path.read_text()) for path in scratch.glob("checks-*.json")]
    assert len(reports) == ranks
    return {name: "".join(report[name] for report in reports) for name in reports[0]}


def run_checks(checks, w):
    """On one rank: each check gets the worker, and its failure is kept for `checks_on_ranks`."""
    report = {}
    for check in checks:
        try:
            check(w)
            report[check.__name__] = ""
        except Exception:
            report[check.__name__] = f"rank {w.rank}: {traceback.format_exc()}"
            print(report[check.__name__], flush=True)
        w.barrier(tag=check.__name__)
    Path(f"checks-{w.rank}.json").write_text(json.dumps(report))


def logged_row(w, phase, step=0):
    """Waits for the row that all ranks have logged."""

    def row():
        rows = (row for row in gatherd.read(w.dir) if (row["phase"], row["step"]) == (phase, step))
        return next(rows, None)

    w.flush()
    return wait_for(row, f"step {step} of {phase}")
