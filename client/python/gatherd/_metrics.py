"""The reducers.

Each takes a number, a bool, None (absent), an array or tensor on any device, or a list of tensors.
A distributed tensor means its global one, and DDP's parameters and gradients count once. `where`
has the value's shape and selects the elements that count. `replicas=k` says that k ranks report
this same value, so that it counts once. `elementwise=True` keeps the shape.
"""

from collections.abc import Iterable, Mapping, ValuesView
from typing import Any, Literal

from . import _conditional_nodes
from ._native import Accumulation, Metric, metric, reducer_number

_MEAN = reducer_number("mean")
_SUM = reducer_number("sum")
_MIN = reducer_number("min")
_MAX = reducer_number("max")
_NORM = reducer_number("norm")
_STATS = reducer_number("stats")
_RATE = reducer_number("rate")
_QUANTILES = reducer_number("quantiles")
_HISTOGRAM = reducer_number("histogram")
_SAME = reducer_number("same")
_TEXT = reducer_number("text")
_LAYER = reducer_number("layer")


def mean(
    x: Any,
    *,
    weight: Any = None,
    where: Any = None,
    elementwise: bool = False,
    then: Literal["exp", "sqrt"] | None = None,
) -> Metric:
    """The weighted mean over all elements of all ranks. A bare value means this.

    `weight` has the shape of `x`; without it each element counts 1. An element of weight 0 is
    skipped, even a NaN. `then` is applied to the global mean, as for a perplexity.
    """
    return metric(_MEAN, x, weight, where, None, elementwise, then)


def sum(
    x: Any, *, where: Any = None, replicas: int | None = None, elementwise: bool = False
) -> Metric:
    """The sum over all elements of all ranks. Integers and bools give an exact int."""
    return metric(_SUM, x, None, where, replicas, elementwise, None)


def min(x: Any, *, where: Any = None, elementwise: bool = False) -> Metric:
    """The least element on any rank, or NaN if there is one. On bools, the vote "all"."""
    return metric(_MIN, x, None, where, None, elementwise, None)


def max(x: Any, *, where: Any = None, elementwise: bool = False) -> Metric:
    """The greatest element on any rank, or NaN if there is one. On bools, the vote "any"."""
    return metric(_MAX, x, None, where, None, elementwise, None)


def norm(x: Any, *, where: Any = None, replicas: int | None = None) -> Metric:
    """The L2 norm over all elements of all ranks. A tensor that several ranks have counts once.

    Calls for one step add their squares, but the same tensors again replace their earlier call.
    """
    if isinstance(x, (list, ValuesView)):
        x = tuple(x)
    return metric(_NORM, x, None, where, replicas, False, None)


def stats(x: Any, *, where: Any = None, replicas: int | None = None) -> Metric:
    """`KEY/count`, `/mean`, `/std`, `/min` and `/max` of the finite elements, and `/nonfinite`."""
    return metric(_STATS, x, None, where, replicas, False, None)


def rate(count: Any, *, replicas: int | None = None) -> Metric:
    """Per second: the ranks' total count over the time that the job took for the step.

    It is None at first.
    """
    return metric(_RATE, count, None, None, replicas, False, None)


def quantiles(
    x: Any,
    q: float | Iterable[float] = (0.5, 0.9, 0.99),
    *,
    where: Any = None,
    replicas: int | None = None,
) -> Metric:
    """`KEY/p50` and so on: the finite element of that rank among all, within 0.4%."""
    return metric(_QUANTILES, x, None, where, replicas, False, q)


def histogram(x: Any, *, where: Any = None, replicas: int | None = None) -> Metric:
    """`KEY/edges` and `/counts` of at most 64 bins over the finite elements, and `/nonfinite`."""
    return metric(_HISTOGRAM, x, None, where, replicas, False, None)


def same(x: Any) -> Metric:
    """Whether the ranks that should hold the same bits do. The row's `differs` names the others.

    Those are all that report the key, or for a distributed tensor the holders of each shard.
    """
    return metric(_SAME, x, None, None, None, False, None)


def text(s: str | None) -> Metric:
    """The lowest rank's string, of up to 64 KiB, for the row's `text`."""
    return metric(_TEXT, s, None, None, 1, False, None)


def layer(x: Any, omitted: int, replicas: int) -> Metric:
    """For `watch`: its key ends in "/norm", and "/mean", "/std" and "/absmax" go beside that."""
    return metric(_LAYER, x, None, None, replicas, False, omitted)


class Accumulator(Accumulation):
    """Folds metrics locally. `log` and `reduce` accept one as a dict, and do not change it."""

    def __init__(self) -> None:
        super().__init__()
        _conditional_nodes.follow()

    def add(self, metrics: "Mapping[str, Any] | Accumulator") -> None:
        """Folds in the values without waiting for the GPU. If one is unusable, none is added.

        While a CUDA graph is being captured, it is each replay that adds what the tensors hold.
        """
        _conditional_nodes.require_outside()
        super().add(metrics)

    def reset(self) -> None:
        """Forgets what was added, also by the replays queued so far. Later ones add again."""
        super().reset()


Metrics = Mapping[str, Any] | Accumulator
