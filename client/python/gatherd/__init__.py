"""Metrics for distributed training: the right averages, no GPU sync, and no silent hang.

::

    with gatherd.connect(dir="runs/exp1") as w:
        w.log({"loss": gatherd.mean(loss, weight=tokens)}, step=step)
"""

from . import _native
from ._errors import (
    ChiefLost,
    Error,
    InvalidArgument,
    InvalidData,
    Mismatch,
    RankLost,
    Refused,
    Timeout,
    TooLarge,
    UnsupportedType,
)
from ._guest import Guest, guest
from ._metrics import (
    Accumulator,
    histogram,
    max,
    mean,
    min,
    norm,
    quantiles,
    rate,
    same,
    stats,
    sum,
    text,
)
from ._native import Group, Metric
from ._record import read, runs, table
from ._results import Handle, IndexedSlices
from ._worker import Worker, connect

__version__: str = _native.version

__all__ = [
    "Accumulator",
    "ChiefLost",
    "Error",
    "Group",
    "Guest",
    "Handle",
    "IndexedSlices",
    "InvalidArgument",
    "InvalidData",
    "Metric",
    "Mismatch",
    "RankLost",
    "Refused",
    "Timeout",
    "TooLarge",
    "UnsupportedType",
    "Worker",
    "connect",
    "guest",
    "histogram",
    "max",
    "mean",
    "min",
    "norm",
    "quantiles",
    "rate",
    "read",
    "runs",
    "same",
    "stats",
    "sum",
    "table",
    "text",
]

# Tracebacks and help() show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
