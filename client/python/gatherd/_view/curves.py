"""Curves for a chart. They are thinned part by part, so that a long run needs no more memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._cache.parts import Array, Part
from .._cache.snapshot import Snapshot, Track
from .thinning import Points, joined, packed, spread_out, thinned

_MOST_LAPS = 100
_THINNED_AT = 5000


@dataclass
class Window:
    """What the charts show. `x` is "step", "time", or the name of a curve."""

    x: str = "step"
    low: float = -np.inf
    high: float = np.inf
    most_points: int = 1000
    with_bands: bool = False


def curves_of(
    snapshot: Snapshot, names: list[str], window: Window, origin: float
) -> dict[str, Any]:
    lines = [snapshot.curves[name] for name in names if name in snapshot.curves]
    if window.x not in ("step", "time") and window.x not in snapshot.curves:
        return {}
    bands = [
        line._replace(field=side)
        for line in lines
        for side in ("min", "max")
        if window.with_bands and line._replace(field=side) in snapshot.tracks
    ]
    gathered: dict[Track, dict[int, list[Points]]] = {}
    for track, lap, points in _pieces(snapshot, lines, bands, window, origin):
        pieces = gathered.setdefault(track, {}).setdefault(lap, [])
        pieces.append(points)
        if len(points["y"]) > _THINNED_AT:
            pieces[-1] = thinned(joined([points]), window.most_points)
        if len(pieces) > 64:
            pieces[:] = [thinned(joined(pieces), 8 * window.most_points)]

    def shown(pieces: list[Points], most: int) -> dict[str, str]:
        points = thinned(joined(pieces), max(8, most))
        exact = ("step", "x", "rank") if window.x != "time" else ("step", "time", "rank")
        return {
            name: packed(array, may_round=name not in exact)
            for name, array in points.items()
            if name != "weight"
        }

    curves = {}
    for line in lines:
        laps = sorted(gathered.get(line, {}).items())
        laps = [laps[i] for i in spread_out(len(laps), max(2, window.most_points // 8))]
        most = window.most_points // max(1, len(laps))
        curve: dict[str, Any] = {
            "prefix": snapshot.prefix_of(line.series),
            "laps": [{"lap": lap} | shown(own, most) for lap, own in laps],
        }
        for side in ("min", "max") if laps else ():
            if own := gathered.get(line._replace(field=side), {}).get(laps[-1][0]):
                curve[side] = shown(own, window.most_points // 2)
        curves[snapshot.name_of(line)] = curve
    return curves


def _pieces(
    snapshot: Snapshot, lines: list[Track], bands: list[Track], window: Window, origin: float
) -> Iterator[tuple[Track, int, Points]]:
    ranks = {band: band._replace(field=f"{band.field}_rank") for band in bands}
    all_laps = sorted({extent.lap for extent in snapshot.extents()})
    laps = {all_laps[index] for index in spread_out(len(all_laps), _MOST_LAPS)}
    series = {line.series for line in lines}
    parts = [part for part in snapshot.parts if _may_show(part, series, window, origin)]
    x_at = _other_key(snapshot, window.x) if window.x in snapshot.curves else None
    names = ["step", "time", *["lap"] * (len(all_laps) > 1)]
    for rows, found in snapshot.scan([*lines, *bands, *ranks.values()], names, parts):
        times = rows["time"] - origin
        for track in (*lines, *bands):
            if track not in found:
                continue
            own, values = found[track]
            # Most keys are in every row, and then nothing needs copying.
            is_whole = len(own) == len(times) and (own[1:] > own[:-1]).all()
            chosen = slice(None) if is_whole else own
            points = {"step": rows["step"][chosen], "time": times[chosen], "y": values}
            if track in ranks:
                by_row = np.full(len(rows["step"]), np.nan)
                np.put(by_row, *found.get(ranks[track], ([], [])))
                points["rank"] = by_row[own]
            for lap, of_lap in (
                _by_lap(points, rows["lap"][own]) if "lap" in rows else [(all_laps[0], points)]
            ):
                if x_at:
                    of_lap["x"] = x_at(lap, of_lap["step"])
                if lap in laps and len((seen := _within(of_lap, window))["y"]):
                    yield track, lap, seen


def _may_show(part: Part, series: set[int], window: Window, origin: float) -> bool:
    for extent in part.extents:
        first, last = {
            "step": (extent.first_step, extent.last_step),
            "time": (extent.first_time - origin, extent.last_time - origin),
        }.get(window.x, (-np.inf, np.inf))
        if extent.series in series and first <= window.high and last >= window.low:
            return True
    return False


def _by_lap(points: Points, laps: Array) -> Iterator[tuple[int, Points]]:
    order = np.argsort(laps, kind="stable")
    numbers, starts = np.unique(laps[order], return_index=True)
    for lap, own in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
        yield lap, {name: array[own] for name, array in points.items()}


def _within(points: Points, window: Window) -> Points:
    """With the neighbours that a line into the window begins or ends at."""
    if window.low == -np.inf and window.high == np.inf:
        return points
    points = joined([points])
    x = points.get("x", points.get(window.x, points["step"]))
    if window.x == "step":
        start, end = np.searchsorted(
            x, [int(max(window.low, -1)), int(min(window.high, 2**62))], "right"
        )
        return {name: array[max(start - 1, 0) : end + 1] for name, array in points.items()}
    crosses = (np.maximum(x[1:], x[:-1]) >= window.low) & (np.minimum(x[1:], x[:-1]) <= window.high)
    is_kept = (x >= window.low) & (x <= window.high)
    is_kept[1:] |= crosses
    is_kept[:-1] |= crosses
    return {name: array[is_kept] for name, array in points.items()}


def _other_key(snapshot: Snapshot, name: str) -> Callable[[int, Array], Array]:
    """Its last value at or before a step, in the same lap or else in its own last one."""
    points = snapshot.points(snapshot.curves[name])

    def at(lap: int, steps: Array) -> Array:
        is_own = points["lap"] == (lap if lap in points["lap"] else points["lap"].max(initial=0))
        values: Array = np.append(np.nan, points["value"][is_own])
        return values[np.searchsorted(points["step"][is_own], steps, "right")]

    return at
