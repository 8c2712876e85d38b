"""The reducers.

Each takes a number, a bool, None (absent), or an array or tensor on any device. `where` has the
value's shape and selects the elements that count. `replicas=k` says that k ranks report this same
value, so that it counts once. `elementwise=True` keeps the shape.
"""

from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

from ._native import Accumulation, Metric, metric

# As on the wire.
_MEAN, _SUM, _MIN, _MAX, _NORM, _STATS, _RATE = range(7)


def mean(x: Any, *, weight: Any = None, where: Any = None, elementwise: bool = False) -> Metric:
    """The weighted mean over all elements of all ranks. A bare value means this.

    `weight` has the shape of `x`; without it each element counts 1. An element of weight 0 is
    skipped, even a NaN.
    """
    return metric(_MEAN, x, weight, where, 1, elementwise)


def sum(x: Any, *, where: Any = None, replicas: int = 1, elementwise: bool = False) -> Metric:
    """The sum over all elements of all ranks. Integers and bools give an exact int."""
    return metric(_SUM, x, None, where, replicas, elementwise)


def min(x: Any, *, where: Any = None, elementwise: bool = False) -> Metric:
    """The least element on any rank, or NaN if there is one. On bools, the vote "all"."""
    return metric(_MIN, x, None, where, 1, elementwise)


def max(x: Any, *, where: Any = None, elementwise: bool = False) -> Metric:
    """The greatest element on any rank, or NaN if there is one. On bools, the vote "any"."""
    return metric(_MAX, x, None, where, 1, elementwise)


def norm(x: Any, *, where: Any = None, replicas: int = 1) -> Metric:
    """The L2 norm over all ranks. `x` may be a list of tensors, in which None is skipped."""
    if isinstance(x, (list, tuple, Iterator, ValuesView)):
        x = tuple(x)
    return metric(_NORM, x, None, where, replicas, False)


def stats(x: Any, *, where: Any = None) -> Metric:
    """`KEY/count`, `/mean`, `/std`, `/min` and `/max` of the finite elements, and `/nonfinite`."""
    return metric(_STATS, x, None, where, 1, False)


def rate(count: Any, *, replicas: int = 1) -> Metric:
    """Per second: each rank's count over the time since its previous step with that key, added up.

    It is None at first.
    """
    return metric(_RATE, count, None, None, replicas, False)


class Accumulator(Accumulation):
    """Folds metrics locally. `log` and `reduce` take one for a dict, and leave it unchanged."""

    def add(self, metrics: "Mapping[str, Any] | Accumulator") -> None:
        """Folds in the values without waiting for the GPU. If one is unusable, none is added."""
        super().add(metrics)

    def reset(self) -> None:
        """Forgets everything that was added."""
        super().reset()


Metrics = Mapping[str, Any] | Accumulator
