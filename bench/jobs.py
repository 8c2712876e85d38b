"""Chiefs and programs for the benchmarks, and what they cost."""

import contextlib
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gatherd

PROGRAMS = Path(gatherd.__file__).with_name("bin")
# About the size of a frame that carries 20 floats and names their key set.
FRAME_BYTES = 256


def require(condition: bool, what: str) -> None:
    if not condition:
        raise RuntimeError(f"{what} is wrong")


def floats(count: int, rank: float) -> dict[str, float]:
    """Their mean over a job is `floats(count, (world_size - 1) / 2)`."""
    return {f"metric_{index}": float(index + rank) for index in range(count)}


def cpu_seconds(pid: int | str, thread_names: tuple[str, ...] = ("",)) -> float:
    """Of the threads whose names start with one of those."""
    threads = [
        thread
        for thread in Path(f"/proc/{pid}/task").iterdir()
        if (thread / "comm").read_text().startswith(thread_names)
    ]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


@dataclass
class Chief:
    dir: str
    pid: int

    def peak_mib(self) -> float:
        return (
            int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])
            / 1024
        )


@contextlib.contextmanager
def own_chief(*flags: str) -> Iterator[Chief]:
    """With the default settings, TensorBoard included."""
    with (
        tempfile.TemporaryDirectory() as run,
        subprocess.Popen(
            [PROGRAMS / "gatherd", "chief", "--dir", run, *flags], stderr=subprocess.DEVNULL
        ) as process,
    ):
        try:
            while process.poll() is None and not Path(run, "chief.json").exists():
                time.sleep(0.005)
            yield Chief(run, process.pid)
        finally:
            process.terminate()


def bare_round_seconds(ranks: int, processes: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        arguments = (f"ipc://{directory}/socket", ranks, processes, rounds, FRAME_BYTES)
        return float(subprocess.check_output([PROGRAMS / "bare_zmq", *map(str, arguments)]))
