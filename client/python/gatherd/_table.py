import os
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import _native
from ._reading.columns import FLAG, INTEGER, OBJECT, Column, Columns
from ._reading.files import run_directory
from ._reading.system import SystemRows


def data_frame(dir: str | os.PathLike[str], every_row: bool) -> pd.DataFrame:
    run = Columns(run_directory(dir))
    rows = np.arange(run.recorded) if every_row else run.current
    phases, groups, _ = np.array(run.series_names, dtype=object).reshape(-1, 3).T
    frame: dict[str, Any] = {
        "time": run.time[rows],
        "attempt": run.attempt[rows],
        "phase": phases[run.series[rows]],
        "step": run.step[rows],
    }
    if any(groups):
        frame["group"] = groups[run.series[rows]]
    if run.has_laps:
        frame["lap"] = run.lap[rows]
    positions = run.positions(rows)
    by_key: dict[str, list[Column]] = {}
    for column in run.columns:
        if column.field != "missing":
            by_key.setdefault(column.key, []).append(column)
        elif (is_shown := positions[column.rows] >= 0).any():
            frame["missing"] = _lists_of_ranks(column.part(is_shown), positions, len(rows))
    run.columns.clear()
    keys = list(by_key)
    names = _native.column_names(keys, "missing" in frame, run.has_laps)
    for key, name in zip(keys, names, strict=True):
        parts = [column.part(positions[column.rows] >= 0) for column in by_key.pop(key)]
        frame[name] = _cells(parts, positions, len(rows))
    return pd.DataFrame(frame)


def system_frame(dir: str | os.PathLike[str]) -> pd.DataFrame:
    run = run_directory(dir)
    _native.RunReader(os.fsencode(run), False)  # Raises unless it is a run.
    figures = dict.fromkeys(_native.figure_names(), "float64")
    types = {"time": "float64", "attempt": "Int64", "host": "object", "rank": "Int64"}
    types |= {"statistic": "object"} | figures
    return pd.DataFrame(list(SystemRows(run)), columns=list(types)).astype(types)


def _lists_of_ranks(column: Column, positions: NDArray[np.int64], size: int) -> NDArray[Any]:
    lists = np.full(size, None)
    for position, ranks in zip(positions[column.rows].tolist(), column.values(), strict=True):
        lists[position] = ranks.tolist()
    return lists


def _cells(parts: list[Column], positions: NDArray[np.int64], size: int) -> Any:
    """A key has two parts if it is a number at some steps and a text at others."""
    column = parts[0]
    kinds = set(np.flatnonzero(np.bincount(column.kinds)).tolist())
    if len(parts) > 1 or OBJECT in kinds:
        objects = np.full(size, None)
        for part in parts:
            for position, value in zip(positions[part.rows].tolist(), part.values(), strict=True):
                objects[position] = value
        return objects
    filled = positions[column.rows]
    if kinds not in ({INTEGER}, {FLAG}):
        reals = np.full(size, np.nan)
        reals[filled] = column.numbers()
        return reals
    # With gaps these take pandas' own types, as float64 would round a large count.
    exact, gaps = np.zeros(size, bool if FLAG in kinds else np.int64), np.ones(size, bool)
    exact[filled], gaps[filled] = column.bits, False
    with_gaps = pd.arrays.BooleanArray if FLAG in kinds else pd.arrays.IntegerArray
    return with_gaps(exact, gaps) if gaps.any() else exact
