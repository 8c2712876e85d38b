import os
import time
from collections.abc import Iterator
from typing import Any

from ._native import RunReader


def read(dir: str | os.PathLike[str], *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Yields the rows of a run's `metrics.jsonl` in the order they were written.

    Non-finite numbers come back as floats, and a line torn by a crash is skipped. With `follow`,
    it waits for the run to begin and for new rows, and ends when the run's chief has stopped.
    """
    return _rows(RunReader(os.fsencode(dir), follow))


def _rows(reader: RunReader) -> Iterator[dict[str, Any]]:
    while not reader.finished:
        if row := reader.next():
            yield row
        elif not reader.finished:
            time.sleep(0.05)
