"""Reading long and wide runs, beside DuckDB and pandas."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import gatherd
from jobs import PROGRAMS, require
from timing import medians, report, seconds_of

STEPS, KEYS = 100_000, ["loss", *(f"metric_{index}" for index in range(99))]
FIXED = ["time", "attempt", "phase", "step"]


def write_record(run: Path) -> None:
    """Rows as a chief writes them, of random float32 values."""
    random = np.random.default_rng(0)
    row = {"attempt": 0, "source": "log", "phase": "train", "ranks": 4}
    extremes = {
        "loss": {"min": 0.0123456789012, "min_rank": 0, "max": 1.23456789012, "max_rank": 3}
    }
    with (run / "metrics.jsonl").open("w") as file:
        for step in range(STEPS):
            values = dict(zip(KEYS, random.random(len(KEYS), "f").tolist(), strict=True))
            own = {"time": 1.8e9 + step / 8, "step": step, "metrics": values, "extremes": extremes}
            file.write(json.dumps(own | row, separators=(",", ":")) + "\n")


def compare_readers(run: Path) -> None:
    record, parquet = run / "metrics.jsonl", run / "peer.parquet"

    def first_table() -> float:
        shutil.rmtree(run / "cache", ignore_errors=True)
        return seconds_of(lambda: gatherd.table(run))

    def with_duckdb() -> pd.DataFrame:
        return duckdb.sql(f"select {', '.join(FIXED)}, metrics.* from read_json('{record}')").df()

    ours, peer = medians(first_table, lambda: seconds_of(with_duckdb), repeats=5, warm_ups=1)
    require(gatherd.table(run)[KEYS].equals(with_duckdb()[KEYS]), "a table")
    report("the first `table` of 100,000 steps with 100 keys", ours, "DuckDB", peer, 1)
    gatherd.table(run).to_parquet(parquet)

    def against_pandas(work: str, keys: list[str] | None, target: float) -> None:
        ours, peer = medians(
            lambda: seconds_of(lambda: gatherd.table(run, keys=keys)),
            lambda: seconds_of(lambda: pd.read_parquet(parquet, columns=keys and FIXED + keys)),
        )
        report(work, ours, "`pandas.read_parquet`", peer, target)

    against_pandas("the next `table`", None, 1.5)
    against_pandas("one key of it", ["loss"], 3)

    export: list[str | Path] = [PROGRAMS / "gatherd", "export", run, "--keys", "loss"]
    chosen = f"select {', '.join(FIXED)}, metrics.loss from read_json('{record}')"
    query = f"copy ({chosen}) to '{run}/peer.csv'"
    ours, peer = medians(
        lambda: seconds_of(lambda: subprocess.check_output(export)),
        lambda: seconds_of(lambda: duckdb.sql(query)),
        repeats=5,
        warm_ups=0,
    )
    report("`export --keys loss`", ours, "DuckDB", peer, None)


def main() -> None:
    with tempfile.TemporaryDirectory() as run:
        write_record(Path(run))
        compare_readers(Path(run))
