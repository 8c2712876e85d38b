import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ._errors import InvalidArgument
from ._native import RunReader

if TYPE_CHECKING:
    import pandas

Directory = str | os.PathLike[str]


def read(dir: Directory, *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Yields the rows of a run's `metrics.jsonl` in the order they were written.

    Non-finite numbers come back as floats, and lines that are no rows are counted on standard
    error. With `follow`, it waits for the run to begin and for new rows, and ends when the run's
    chief has stopped.
    """
    from ._reading.files import run_directory

    return _rows(RunReader(os.fsencode(run_directory(dir)), follow))


def table(
    dir: Directory | Iterable[Directory],
    *,
    keys: str | Iterable[str] | None = None,
    phase: str | None = None,
    of: str = "metrics",
    all: bool = False,
) -> "pandas.DataFrame":
    """Returns a run's values, with a row for each phase, lap and step, and a column for each key.

    Elementwise values and histograms are NumPy arrays.

    Args:
        dir: A run's directory. A list of them gives one table, with a column `run`.
        keys: Only these keys, and the rows that have one of them. `*` stands for anything.
        phase: Only the rows of this phase.
        of: With `"system"`, the table has the figures of the hosts and the ranks instead.
        all: Every row as it was written, also those that a rollback has replaced.
    """
    from ._reading.extras import needing

    with needing("gatherd.table", "report"):
        from ._table import Choice, metrics_frame, side_by_side, system_frame
    if of not in ("metrics", "system"):
        raise InvalidArgument(f'of is {of!r}, and must be "metrics" or "system"')
    globs = None if keys is None else [keys] if isinstance(keys, str) else list(keys)
    choice = Choice(globs, phase, all)
    frame_of = system_frame if of == "system" else metrics_frame
    if isinstance(dir, str | os.PathLike):
        return frame_of(dir, choice)
    return side_by_side({os.fspath(one): frame_of(one, choice) for one in dir})


def runs(*dirs: Directory) -> "pandas.DataFrame":
    """Returns a row for each run in or below these directories, or else below the working one.

    The columns are `run`, `outcome`, `cause`, `goodput`, one for each setting of the config, such
    as `config/lr`, and the last value of each headline key, such as `train/loss`.
    """
    from ._reading.extras import needing

    with needing("gatherd.runs", "report"):
        from ._table import runs_frame
    return runs_frame(dirs or ["."])


def _rows(reader: RunReader) -> Iterator[dict[str, Any]]:
    while not reader.finished:
        if row := reader.next():
            yield row
        elif not reader.finished:
            time.sleep(0.05)
