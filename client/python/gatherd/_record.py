import json
import math
import os
import time
from collections.abc import Iterator
from typing import Any

from ._native import RowReader

_NONFINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def read(dir: str | os.PathLike[str], *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Yields the rows of a run's `metrics.jsonl` in the order they were written.

    Non-finite numbers come back as floats, and a line torn by a crash is skipped. With `follow`,
    it waits for the run to begin and for new rows, and ends when the run's chief has stopped.
    """
    return _rows(RowReader(os.fsencode(dir), follow))


def _rows(reader: RowReader) -> Iterator[dict[str, Any]]:
    while not reader.finished:
        line = reader.next()
        if line is not None:
            if row := _parse(line):
                yield row
        elif not reader.finished:
            time.sleep(0.05)


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
        if not isinstance(row, dict) or not isinstance(row.get("metrics"), dict):
            return None
        if b'"NaN"' in line or b'Infinity"' in line:
            for field in row.keys() & {"metrics", "per_rank"}:
                row[field] = _with_floats(row[field])
    except (ValueError, RecursionError):
        return None
    return row


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    return _NONFINITE.get(value, value)
