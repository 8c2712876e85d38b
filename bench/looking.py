"""Reading long and wide runs: `table` beside pandas, and `report` in a browser."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gatherd
from jobs import require
from timing import medians, report, report_limit, seconds_of


@contextmanager
def recorded_run(steps: int, keys: list[str]) -> Iterator[Path]:
    """Rows as a chief writes them, with numbers of 17 digits."""
    choose = random.Random(0)
    bodies = [
        json.dumps({key: choose.random() for key in ["loss", *keys]}, separators=(",", ":"))
        for _ in range(97)
    ]
    extremes = (
        '{"loss":{"min":0.0123456789012345,"min_rank":0,"max":1.2345678901234567,"max_rank":3}}'
    )
    with tempfile.TemporaryDirectory() as run:
        with Path(run, "metrics.jsonl").open("w") as file:
            file.writelines(
                f'{{"time":{1.8e9 + step / 8},"attempt":0,"source":"log","phase":"train",'
                f'"step":{step},"ranks":4,"metrics":{bodies[step % 97]},"extremes":{extremes}}}\n'
                for step in range(steps)
            )
        yield Path(run)


def table() -> None:
    import pandas as pd

    with recorded_run(100_000, [f"metric_{index}" for index in range(99)]) as run:

        def with_pandas() -> pd.DataFrame:
            rows = pd.read_json(run / "metrics.jsonl", lines=True)
            return pd.json_normalize(rows["metrics"].tolist())

        difference = gatherd.table(run).iloc[:, 4:] - with_pandas()
        require(
            difference.shape == (100_000, 100) and difference.abs().max().max() < 1e-12, "a table"
        )
        ours, peer = medians(
            lambda: seconds_of(lambda: gatherd.table(run)),
            lambda: seconds_of(with_pandas),
            repeats=3,
            warm_ups=0,
        )
    report(
        "`table` of 100,000 steps with 100 keys", ours, "`read_json` and `json_normalize`", peer, 1
    )


def seconds_to_draw(page: Path) -> float:
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,900"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as window:
        start = time.perf_counter()
        window.get(page.as_uri())
        while not window.find_elements("css selector", "#keys .trace path"):
            require(time.perf_counter() < start + 60, "a plot")
        return time.perf_counter() - start


def one_report(steps: int, keys: list[str]) -> None:
    with recorded_run(steps, keys) as run:
        page = run / "report.html"
        command = [sys.executable, "-m", "gatherd", "report", str(run), "-o", str(page)]
        timed = subprocess.run(
            ["/usr/bin/time", "-f", "%e %M", *command], capture_output=True, text=True, check=True
        )
        seconds, kib = map(float, timed.stderr.split()[-2:])
        report_limit(f"`report` of {steps:,} steps with {len(keys) + 1:,} keys", seconds, 30, "s")
        report_limit("its peak memory", kib / 1024, 1024, "MiB")
        report_limit("its file", page.stat().st_size / 2**20, 20, "MiB")
        report_limit("until Chromium has drawn its first screen", seconds_to_draw(page), 3, "s")


def main() -> None:
    table()
    one_report(1_000_000, [f"metric_{index}" for index in range(19)])
    statistics = ("norm", "mean", "std", "absmax")
    one_report(
        1000, [f"grad/layers.{index // 4}.weight/{statistics[index % 4]}" for index in range(2999)]
    )
