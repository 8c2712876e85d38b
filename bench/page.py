"""`gatherd view` in Chromium, beside TensorBoard on the event files of the same runs."""

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from selenium import webdriver

import gatherd
from timing import report, report_limit, seconds_of

PATIENCE, DRAWN = 120, 50
CURVE = "document.querySelector('.headlines .curve')"


def log_run(run: Path, steps: int, keys: list[str]) -> Path:
    random = np.random.default_rng(steps)
    with gatherd.connect(dir=run, config={"name": run.name}) as worker:
        for step in range(steps):
            values = random.random(1 + len(keys), "f").tolist()
            worker.log(dict(zip(["loss", *keys], values, strict=True)), step)
            if step % max(1, 200_000 // len(values)) == 0:
                worker.flush()
    return run


@contextmanager
def server(*arguments: str | Path) -> Iterator[tuple[str, int]]:
    """Gives its URL and its pid."""
    with subprocess.Popen(
        [sys.executable, "-m", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            lines = (re.search(r"http://\S+:\d+/\S*", line) for line in process.stdout or [])
            yield next(filter(None, lines))[0], process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def until(window: webdriver.Chrome, condition: str) -> None:
    wait = f"const done = arguments[0], look = () => ({condition}) ? done() : setTimeout(look, 5);"
    window.execute_async_script(wait + "look()")


def first_curves(window: webdriver.Chrome, runs: Path) -> tuple[float, float, float]:
    """From the command's start, from the opening of its URL, and the server's peak in MiB."""
    window.get("about:blank")
    start = time.perf_counter()
    with server("gatherd", "view", runs) as (url, pid):
        opened = time.perf_counter()
        window.get(url)
        until(window, CURVE)
        end = time.perf_counter()
        peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return end - start, end - opened, int(peak) / 1024


def tensorboard_seconds(runs: Path, last_step: int) -> float:
    """Until its server has sent the whole loss of as many runs as we draw. No browser draws it."""
    drawn = min(DRAWN, len(gatherd.runs(runs)))
    start = time.perf_counter()
    with server("tensorboard.main", "--logdir", runs, "--port", "0", "--host", "127.0.0.1") as (
        url,
        _,
    ):
        while time.perf_counter() < start + PATIENCE:
            with suppress(OSError, LookupError):
                listed = json.load(urllib.request.urlopen(f"{url}data/runs"))
                names = [name for name in listed if not name.endswith("/system")][:DRAWN]
                scalars = f"{url}data/plugin/scalars/scalars?tag=train/loss&run="
                ends = [json.load(urllib.request.urlopen(scalars + name))[-1][1] for name in names]
                if ends == [last_step] * drawn:
                    return time.perf_counter() - start
            time.sleep(0.1)
    raise TimeoutError(f"TensorBoard has not sent the curves of {runs} in {PATIENCE} s")


def compare_first_curves(window: webdriver.Chrome, work: str, runs: Path, steps: int) -> None:
    gatherd.runs(runs)
    turns = zip(*(first_curves(window, runs) for _ in range(3)), strict=True)
    started, opened, _ = map(statistics.median, turns)
    report_limit(f"{work}: from opening the URL to the first curves", opened, 1.5, "s")
    report(
        "the same from the command's start",
        started,
        "TensorBoard",
        tensorboard_seconds(runs, steps - 1),
        1,
    )


def time_changes(
    window: webdriver.Chrome, work: str, limit: float, change: Callable[[int], object]
) -> None:
    seconds = []
    for turn in range(9):
        time.sleep(0.07 * turn)
        window.execute_script(f"window.before = {CURVE}.getAttribute('d')")
        start = time.perf_counter()
        change(turn)
        until(window, f"{CURVE}.getAttribute('d') !== before")
        seconds.append(time.perf_counter() - start)
    report_limit(f"{work}, the slowest of 9", max(seconds), limit, "s")


def follow_and_zoom(window: webdriver.Chrome, run: Path, steps: int) -> None:
    def append(turn: int) -> None:
        row = {"time": time.time(), "attempt": 0, "source": "log", "phase": "train", "ranks": 1}
        with (run / "metrics.jsonl").open("a") as file:
            print(
                json.dumps(row | {"step": steps + turn, "metrics": {"loss": 2.0 + turn}}), file=file
            )

    def zoom(turn: int) -> None:
        window.execute_script(f"location.hash = 'zoom={turn}_{steps // 3**turn}'")

    with server("gatherd", "view", run) as (url, _):
        window.get(url)
        until(window, CURVE)
        time_changes(window, "from a row's being written to its point", 2, append)
        time_changes(window, "a zoom", 0.2, zoom)


def time_report(window: webdriver.Chrome, work: str, runs: Path) -> None:
    page = runs.with_suffix(".html")
    command = [sys.executable, "-m", "gatherd", "report", str(runs), "-o", str(page)]
    report_limit(
        f"`report` of {work}", seconds_of(lambda: subprocess.check_call(command)), None, "s"
    )
    report_limit("its file", page.stat().st_size / 2**20, 20, "MiB")
    window.get(page.as_uri())
    until(window, CURVE)


def compare(window: webdriver.Chrome, scratch: Path) -> None:
    narrow = [f"metric_{index}" for index in range(19)]
    names = ("norm", "mean", "std", "absmax")
    wide = [f"grad/layers.{index // 4}.weight/{names[index % 4]}" for index in range(29_999)]
    short, long = (log_run(scratch / str(steps), steps, narrow) for steps in (10**5, 10**6))
    peaks = [first_curves(window, run)[2] for run in (short, long)]
    report_limit("the server's peak memory for 100,000 steps, with no cache", peaks[0], None, "MiB")
    report_limit("for a million", peaks[1], 2 * peaks[0], "MiB")
    for number in range(200):
        log_run(scratch / "sweep" / str(number), 1000, narrow)
    for work, runs, steps in (
        ("a million steps of 20 keys", long, 10**6),
        ("1,000 steps of 30,000 keys", log_run(scratch / "wide", 1000, wide), 1000),
        ("200 runs of 1,000 steps", scratch / "sweep", 1000),
    ):
        compare_first_curves(window, work, runs, steps)
        time_report(window, work, runs)
    follow_and_zoom(window, long, 10**6)


def main() -> None:
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,900"):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as window, tempfile.TemporaryDirectory() as scratch:
        window.set_script_timeout(PATIENCE)
        compare(window, Path(scratch))
