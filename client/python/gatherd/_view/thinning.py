"""Makes long curves short enough for a page, and keeps what stands out in them."""

import base64
import math

import numpy as np

from .._cache.parts import Array

# Arrays of one length, with `step` and `y` among them.
Points = dict[str, Array]


def thinned(points: Points, most: int) -> Points:
    """Up to `most` of them: both ends, and the least and the greatest of each stretch of steps.

    A stretch that has a NaN or an infinity also keeps its first, so that the curve shows a gap.
    Each kept point gets the `mean` of its stretch, and the `weight` of the points that it stands
    for, so that a later call can thin several results together. The steps must rise.
    """
    steps, values = points["step"], points["y"]
    if len(values) <= most:
        return points
    is_finite = np.isfinite(values)
    is_all_finite = is_finite.all()
    stretches = max(1, (most - 2) // (2 if is_all_finite else 3))
    edges = np.linspace(0, steps[-1] - steps[0], stretches + 1)[:-1].astype(np.int64)
    starts = np.unique(np.searchsorted(steps, steps[0] + edges))
    sizes = np.diff(starts, append=len(values))

    def firsts_where(holds: Array) -> Array:
        places = np.flatnonzero(holds)
        return places.take(np.unique(np.searchsorted(places, starts).clip(max=len(places) - 1)))

    finite = values if is_all_finite else np.where(is_finite, values, np.nan)
    chosen = [np.array([0, len(values) - 1])]
    if is_finite.any():
        for way in (np.minimum, np.maximum) if is_all_finite else (np.fmin, np.fmax):
            chosen.append(firsts_where(finite == np.repeat(way.reduceat(finite, starts), sizes)))
    if not is_all_finite:
        chosen.append(firsts_where(~is_finite))
    kept = np.unique(np.concatenate(chosen))
    with np.errstate(all="ignore"):
        totals, weighted = sizes, values
        if "weight" in points or not is_all_finite:
            weights = points.get("weight", 1.0) * is_finite
            totals = np.add.reduceat(weights, starts)
            weighted = np.where(is_finite, points.get("mean", values) * weights, 0)
        means = np.add.reduceat(weighted, starts) / totals
        stretch = np.searchsorted(starts, kept, "right") - 1
        shares = totals / np.bincount(stretch, is_finite[kept], len(starts))
    summary = {"mean": means[stretch], "weight": np.nan_to_num(shares[stretch])}
    return {name: array[kept] for name, array in points.items()} | summary


def joined(pieces: list[Points]) -> Points:
    """In the order of their steps."""
    if any("mean" in piece for piece in pieces):
        pieces = [{"mean": one["y"], "weight": np.ones(len(one["y"]))} | one for one in pieces]
    points = pieces[0]
    if len(pieces) > 1:
        points = {name: np.concatenate([piece[name] for piece in pieces]) for name in points}
    if (points["step"][1:] >= points["step"][:-1]).all():
        return points
    order = np.argsort(points["step"], kind="stable")
    return {name: array[order] for name, array in points.items()}


def spread_out(count: int, most: int) -> Array:
    """Up to `most` positions at even distances, the last one among them."""
    return np.unique(np.linspace(count - 1, 0, min(count, most)).round().astype(np.int64))


def packed(values: Array, *, may_round: bool = False) -> str:
    """The bytes of one number, and then all of them in Base64."""
    with np.errstate(all="ignore"):
        wide, narrow = values.astype("<f8"), values.astype("<f4")
        error = np.fmax.reduce(np.abs(narrow - wide), initial=0)
        is_narrow = error == 0 or (may_round and _hides(error, wide))
    chosen = narrow if is_narrow else wide
    return f"{chosen.itemsize}{base64.b64encode(chosen.tobytes()).decode()}"


def _hides(error: float, values: Array) -> bool:
    """Whether neither a curve nor a number of 6 digits would show that error."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return bool(sizes.min() > 1e-37 and sizes.max() < 2**24 and error < 1e-5 * np.ptp(sizes))


def for_json(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
