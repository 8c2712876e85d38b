"""Runs as pandas tables."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from . import _native
from ._cache.cache import Cache
from ._cache.parts import FLAG, INTEGER, OBJECT, REAL, Array
from ._cache.snapshot import Snapshot
from ._cache.updating import as_written
from ._errors import Error, InvalidArgument
from ._reading.attempts import attempts_of, config_of, settings_in
from ._reading.files import run_directory, write_output
from ._reading.finding_runs import runs_below
from ._reading.summary import account_of, cause_in, goodput_in
from ._reading.system import SystemRows
from ._reading.terminal import Progress, say
from ._record import Directory

_FIXED = ("run", "time", "attempt", "phase", "step", "group", "lap", "missing")
# A NaN that no record has. Parquet tells a gap from a NaN that was logged, as pandas cannot.
_ABSENT = np.int64(0x7FF8_0000_0000_0001).view(np.float64)
_MOST_CELLS_IF_SPARSE = 100_000_000


@dataclass
class Choice:
    globs: list[str] | None
    phase: str | None
    every_row: bool
    # In a column of floats.
    gap: float = np.nan

    def has(self, key: str) -> bool:
        return self.globs is None or any(
            key == glob or _native.matches(os.fsencode(glob), os.fsencode(key))
            for glob in self.globs
        )


class _Values(NamedTuple):
    """Some values of a key. `rows` count from `first_row`."""

    field: str
    kind: int
    first_row: int
    rows: Array
    values: Array


def metrics_frame(dir: Directory, choice: Choice) -> pd.DataFrame:
    run = run_directory(dir)

    def frame_of(snapshot: Snapshot) -> pd.DataFrame:
        frame = _frame_of(snapshot, choice)
        _warn_of_what_is_amiss(run, snapshot, choice)
        return frame

    if choice.every_row:
        return frame_of(as_written(run))
    with Progress() as progress:
        return Cache(run, lambda done: progress.show(f"{run}: {done:.0%} read")).read(frame_of)


def system_frame(dir: Directory, choice: Choice) -> pd.DataFrame:
    if choice.phase is not None:
        raise InvalidArgument("the figures of the machines have no phase")
    run = run_directory(dir)
    _native.RunReader(os.fsencode(run), False)  # Raises unless it is a run.
    figures = dict.fromkeys(filter(choice.has, _native.figure_names()), "float64")
    types = {"time": "float64", "attempt": "Int64", "host": "object", "rank": "Int64"}
    types |= {"statistic": "object"} | figures
    return pd.DataFrame(list(SystemRows(run)), columns=list(types)).astype(types)


def side_by_side(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if not frames:
        raise InvalidArgument("the list of directories is empty")
    keys = list(dict.fromkeys(name for frame in frames.values() for name in frame))
    moved = "metrics/run"
    while moved in keys:
        moved = f"metrics/{moved}"
    parts = []
    for name, frame in frames.items():
        # Where another run lacks a column, float64 would round a large count.
        is_lacking = [key for key in frame if not all(key in other for other in frames.values())]
        exact = {
            key: frame[key].convert_dtypes() for key in is_lacking if frame[key].dtype.kind in "ib"
        }
        columns = {moved if key == "run" else key: exact.get(key, frame[key]) for key in frame}
        parts.append(pd.DataFrame({"run": pd.Series(name, frame.index)} | columns))
    joined = pd.concat(parts, ignore_index=True)
    return joined[sorted(joined, key=lambda name: (*_FIXED, name).index(name))]


def _row_of_run(name: str, dir: Path, progress: Progress) -> dict[str, Any]:
    try:
        cache = Cache(dir, lambda done: progress.show(f"{name}: {done:.0%} read"))
        snapshot = cache.read(lambda snapshot: snapshot)
        status = _native.status_of(os.fsencode(dir))
    except Error as error:
        return {"run": name, "outcome": "unreadable", "cause": str(error)}
    return {
        "run": name,
        "outcome": status["outcome"],
        "cause": cause_in(status),
        "goodput": goodput_in(account_of(dir, cache, snapshot)),
        **settings_in(config_of(attempts_of(dir)), "config/"),
        **snapshot.latest,
    }


def runs_frame(dirs: Iterable[Directory]) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    with Progress() as progress:
        for name, dir in (found := runs_below(dirs)).items():
            progress.show(f"{len(rows)} of {len(found)} runs read")
            rows.append(_row_of_run(name, dir, progress))
    names = dict.fromkeys(["run", "outcome", "cause", "goodput"])
    keys = sorted({key: None for row in rows for key in row}, key=lambda k: k[:7] != "config/")
    return pd.DataFrame(rows, columns=list(names | dict.fromkeys(keys))).astype({"goodput": float})


def write_parquet(dir: Path, choice: Choice, output: Path) -> None:
    def make() -> Any:
        frame = metrics_frame(dir, replace(choice, gap=_ABSENT))
        table = pa.table({name: _for_arrow(frame[name]) for name in frame})
        return lambda file: pq.write_table(table, file, compression="zstd")

    write_output(output, make)


def _for_arrow(column: pd.Series) -> pa.Array:
    """A column whose values have no common type becomes JSON."""
    if column.dtype == np.float64:
        reals = column.to_numpy()
        return pa.array(reals, mask=reals.view(np.int64) == _ABSENT.view(np.int64))
    if column.dtype != object:
        return pa.array(column)
    values = [value.tolist() if isinstance(value, np.ndarray) else value for value in column]
    try:
        return pa.array(values)
    except pa.ArrowException:
        return pa.array([None if value is None else json.dumps(value) for value in values])


def _frame_of(snapshot: Snapshot, choice: Choice) -> pd.DataFrame:
    series = snapshot.facts["series"]
    is_in_phase = np.array([choice.phase in (None, phase) for phase, _ in series], bool)
    wanted = [
        number
        for number, (own, field, key, _) in enumerate(snapshot.columns)
        if is_in_phase[own]
        and (field == "missing" or (field in ("metrics", "text") and choice.has(key)))
    ]
    names = ["time", "attempt", "step", "series", "lap"]
    by_key: dict[str | None, list[_Values]] = {}
    for number in wanted:
        _, field, key, _ = snapshot.columns[number]
        by_key[None if field == "missing" else key] = []
    of_parts, size = [], 0
    for part in snapshot.parts:
        of_parts.append(part.rows(names))
        for number, own, values in part.pieces(np.array(wanted, np.int32)):
            _, field, key, kind = snapshot.columns[number]
            by_key[None if field == "missing" else key].append(
                _Values(field, kind, size, own, values)
            )
        size += part.size
    empty = {"time": np.empty(0), "is_current": np.empty(0, bool)}
    rows = {
        name: np.concatenate([empty.get(name, np.empty(0, int)), *(one[name] for one in of_parts)])
        for name in (*names, "is_current")
    }
    missing = by_key.pop(None, [])
    is_shown = rows["is_current"] & is_in_phase[rows["series"]]
    if choice.globs is not None:
        has_a_key = np.zeros(size, bool)
        for piece in (piece for pieces in by_key.values() for piece in pieces):
            has_a_key[piece.first_row :][piece.rows] = True
        is_shown &= has_a_key
    shown = np.flatnonzero(is_shown)
    if not choice.every_row:
        shown = shown[np.lexsort([rows[name][shown] for name in ("step", "lap", "series")])]
    _refuse_if_too_sparse(len(shown), by_key)
    positions = np.full(size, -1)
    positions[shown] = np.arange(len(shown))

    def texts(of_series: list[str]) -> Any:
        return pd.Series(of_series or [""]).array.take(rows["series"][shown])

    frame: dict[str, Any] = {name: rows[name][shown] for name in ("time", "attempt")}
    frame |= {"phase": texts([phase for phase, _ in series]), "step": rows["step"][shown]}
    if any(groups := [prefix[len(phase) + 1 : -1] for phase, prefix in series]):
        frame["group"] = texts(groups)
    if has_laps := snapshot.facts["has_laps"]:
        frame["lap"] = rows["lap"][shown]
    if missing := _placed(missing, positions):
        lists = _cells(missing, len(shown))
        frame["missing"] = pd.Series([r if r is None else r.tolist() for r in lists], dtype=object)
    keys = [key for key in by_key if key is not None]
    titles = _native.column_names(keys, bool(missing), has_laps)
    placed = {
        title: _placed(by_key.pop(key), positions) for key, title in zip(keys, titles, strict=True)
    }
    # In one block, which pandas would otherwise make by copying.
    reals = [title for title, pieces in placed.items() if _is_real(pieces)]
    block = np.empty((len(reals), len(shown)))
    for title, cells in zip(reals, block, strict=True):
        _fill(cells, placed.pop(title), choice.gap)
    order = [*frame, *titles]
    frame |= {title: _cells(pieces, len(shown)) for title, pieces in placed.items()}
    parts = [
        pd.DataFrame(frame, copy=len(frame) > 50),
        pd.DataFrame(block.T, columns=reals, copy=False),
    ]
    joined = pd.concat(parts[: 1 + bool(reals)], axis=1)
    return joined[order] if placed else joined


def _refuse_if_too_sparse(rows: int, by_key: dict[str | None, list[_Values]]) -> None:
    values = sum(len(piece.rows) for pieces in by_key.values() for piece in pieces)
    if rows * len(by_key) > max(_MOST_CELLS_IF_SPARSE, 20 * values):
        raise InvalidArgument(
            f"a table of {rows:,} rows and {len(by_key):,} keys would take "
            f"{8 * rows * len(by_key) / 2**30:.1f} GiB for only {values:,} values; "
            "choose some with keys= or --keys"
        )


def _placed(pieces: list[_Values], positions: Array) -> list[_Values]:
    """With their rows in the table. Those that it lacks are left out."""
    placed = []
    for piece in pieces:
        own, values = piece.rows, piece.values
        rows = positions[piece.first_row :][
            slice(own[0], own[-1] + 1) if _is_unbroken(own) else own
        ]
        if rows.min() < 0:
            rows, values = rows[rows >= 0], values[rows >= 0]
        if len(rows):
            placed.append(piece._replace(rows=rows, values=values))
    return placed


def _is_unbroken(rising: Array) -> bool:
    return bool(rising[-1] - rising[0] + 1 == len(rising))


def _is_real(pieces: list[_Values]) -> bool:
    kinds = {piece.kind for piece in pieces}
    return OBJECT not in kinds and kinds not in ({INTEGER}, {FLAG})


def _fill(cells: Array, pieces: list[_Values], gap: Any) -> Array:
    if sum(len(piece.rows) for piece in pieces) != len(cells) or len({p.kind for p in pieces}) > 1:
        cells.fill(gap)
    for piece in pieces:
        cells[piece.rows] = _typed(piece.kind, piece.values)
    return cells


def _cells(pieces: list[_Values], size: int) -> Any:
    kinds = {piece.kind for piece in pieces}
    if OBJECT in kinds:
        objects = np.full(size, None)
        for field, kind, _, rows, values in sorted(pieces, key=lambda piece: piece.field != "text"):
            for row, value in zip(rows.tolist(), _typed(kind, values).tolist(), strict=True):
                objects[row] = (
                    _native.object_of(value, field == "text") if kind == OBJECT else value
                )
        return objects
    cells = _fill(np.empty(size, bool if FLAG in kinds else np.int64), pieces, 0)
    if sum(len(piece.rows) for piece in pieces) == size:
        return cells
    # With gaps these take pandas' own types, as float64 would round a large count.
    gaps = np.ones(size, bool)
    gaps[np.concatenate([piece.rows for piece in pieces])] = False
    return (pd.arrays.BooleanArray if FLAG in kinds else pd.arrays.IntegerArray)(cells, gaps)


def _typed(kind: int, values: Array) -> Array:
    return values.view(np.float64) if kind == REAL else values != 0 if kind == FLAG else values


def _warn_of_what_is_amiss(dir: Path, snapshot: Snapshot, choice: Choice) -> None:
    facts, path = snapshot.facts, dir / "metrics.jsonl"
    # The last line of a live run may be only half written.
    is_torn = facts["offset"] < snapshot.checked_bytes and not _native.has_chief(os.fsencode(dir))
    if count := facts["unreadable_lines"] + is_torn:
        lines = f"{count} line{'s' * (count > 1)}"
        first = facts["first_unreadable"] if facts["unreadable_lines"] else facts["lines"] + 1
        say(
            "warning",
            f'left out {lines} of "{path}" that cannot be read as a row, first line {first}',
        )
    if not facts["series"]:
        if path.stat().st_size > len("\ufeff\r\n".encode()):
            say("warning", f'no line of "{path}" is a row, as a chief writes them')
        return
    if choice.phase not in (None, *(phase for phase, _ in facts["series"])):
        say("warning", f'"{dir}" has no phase "{choice.phase}"')
    for glob in choice.globs or []:
        one = Choice([glob], None, False)
        if not any(one.has(key) for _, _, key, _ in snapshot.columns):
            say("warning", f'"{dir}" has no key "{glob}"')
