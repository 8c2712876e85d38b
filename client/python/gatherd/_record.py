import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ._errors import InvalidArgument
from ._native import RunReader

if TYPE_CHECKING:
    import pandas


def read(dir: str | os.PathLike[str], *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Yields the rows of a run's `metrics.jsonl` in the order they were written.

    Non-finite numbers come back as floats, and lines that are no rows are counted on standard
    error. With `follow`, it waits for the run to begin and for new rows, and ends when the run's
    chief has stopped.
    """
    from ._reading.files import run_directory

    return _rows(RunReader(os.fsencode(run_directory(dir)), follow))


def table(
    dir: str | os.PathLike[str], *, of: str = "metrics", all: bool = False
) -> "pandas.DataFrame":
    """What `gatherd export` gives: a row for each phase, lap and step, and a column for each key.

    Values that a rollback or a later attempt has replaced are left out, unless `all` asks for
    every row of the record. Elementwise values and histograms are NumPy arrays.

    With `of="system"`, it has the figures of the hosts and the ranks instead.
    """
    from ._reading.extras import needing

    with needing("gatherd.table", "report"):
        from ._table import data_frame, system_frame
    if of not in ("metrics", "system"):
        raise InvalidArgument(f'of is {of!r}, and must be "metrics" or "system"')
    return system_frame(dir) if of == "system" else data_frame(dir, all)


def _rows(reader: RunReader) -> Iterator[dict[str, Any]]:
    while not reader.finished:
        if row := reader.next():
            yield row
        elif not reader.finished:
            time.sleep(0.05)
