"""Layers against steps, and ranks against time."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _native
from .._cache.parts import Array
from .._cache.snapshot import Snapshot, Track
from .thinning import packed, spread_out

_LAYER = re.compile(r"(weight|grad|act)/(.*)/(norm|mean|std|absmax)", re.DOTALL)
_MOST_LAYERS = 1000
_MOST_RANK_ROWS = 64
_MOST_RANK_MAPS = 24
_MOST_COLUMNS = 100


def heatmap(x: Array, rows: list[str], cells: Array, unit: str = "") -> dict[str, Any]:
    """A cell is NaN where nothing is known."""
    return {
        "x": packed(x),
        "rows": rows,
        "cells": packed(cells.ravel(), may_round=True),
        "unit": unit,
    }


def layer_groups(snapshot: Snapshot) -> dict[str, dict[Track, str]]:
    """For each statistic, the tracks of its layers and their names."""
    groups: dict[str, dict[Track, str]] = {}
    for track in snapshot.curves.values():
        if found := _LAYER.fullmatch(track.key):
            name = f"{snapshot.prefix_of(track.series)}{found[1]} {found[3]}"
            groups.setdefault(name, {})[track] = found[2]
    return dict(sorted(groups.items(), key=lambda group: "grad norm" not in group[0]))


def layer_map(snapshot: Snapshot, layers: dict[Track, str], most_cells: int) -> dict[str, Any]:
    """A cell has the largest magnitude of its steps, or infinity if one of them is not finite."""
    tracks = list(layers)
    shown = {tracks[index]: row for row, index in enumerate(spread_out(len(tracks), _MOST_LAYERS))}
    first = snapshot.points(tracks[0])
    lap = first["lap"].max(initial=0)
    # Even stretches of the steps that have values, so that no column is empty by chance.
    steps = first["step"][first["lap"] == lap]
    ends = steps[spread_out(len(steps), max(1, min(_MOST_COLUMNS, most_cells // len(shown))))]
    cells = np.full((len(shown), len(ends)), np.nan)
    for rows, found in snapshot.scan(shown if len(ends) else [], ["step", "lap"]):
        for track, (own, values) in found.items():
            is_last = rows["lap"][own] == lap
            columns = np.searchsorted(ends[:-1], rows["step"][own[is_last]])
            sizes = np.where(np.isnan(values), np.inf, np.abs(values))
            np.fmax.at(cells[shown[track]], columns, sizes[is_last])
    return heatmap(ends, [layers[track] for track in shown], cells, "magnitude")


def rank_sources(snapshot: Snapshot) -> dict[str, Track]:
    """The tracks that name ranks, by what their maps are called."""

    def named() -> Iterator[tuple[str, Track]]:
        for track in snapshot.tracks:
            name = snapshot.name_of(track)
            if track.holds_objects and track.field == "per_rank":
                yield f"{name} on each rank", track
            elif track.holds_objects and track.field == "missing":
                yield f"Missing from the incomplete rows of {name[:-1]}", track
            elif not track.holds_objects and track.field == "max_rank":
                yield f"Had the greatest {name}", track
            elif (
                not track.holds_objects
                and track.field == "metrics"
                and name.endswith("/slowest_rank")
            ):
                yield f"Was slowest in {name.removesuffix('/slowest_rank')}", track

    order = ("metrics", "per_rank", "max_rank", "missing")
    return dict(sorted(named(), key=lambda one: order.index(one[1].field))[:_MOST_RANK_MAPS])


def rank_map(snapshot: Snapshot, track: Track, world_size: int, origin: float) -> dict[str, Any]:
    """Beyond 64 ranks, neighbours share a row."""
    extents = [extent for extent in snapshot.extents() if extent.series == track.series]
    first, last = min(e.first_time for e in extents), max(e.last_time for e in extents)
    times = np.linspace(first, last, min(_MOST_COLUMNS, sum(e.rows for e in extents)))
    per_row = -(-world_size // _MOST_RANK_ROWS)
    starts = range(0, world_size, per_row)
    is_share = track.field != "per_rank"
    cells, steps = (
        np.full((len(starts), len(times)), 0 if is_share else np.nan, float),
        np.zeros(len(times)),
    )
    for rows, found in snapshot.scan([track], ["time"]):
        for own, values in found.values():
            columns = np.searchsorted((times[1:] + times[:-1]) / 2, rows["time"][own])
            steps += np.bincount(columns, minlength=len(times))
            ranks = values
            if track.holds_objects:
                lists = list(map(_vector_in, values))
                columns, values = np.repeat(columns, list(map(len, lists))), np.concatenate(lists)
                ranks = values if is_share else np.concatenate([np.arange(len(v)) for v in lists])
            is_rank = (ranks >= 0) & (ranks < world_size)
            places = ranks[is_rank].astype(np.int64) // per_row, columns[is_rank]
            (np.add if is_share else np.fmax).at(cells, places, 1 if is_share else values[is_rank])
    if is_share:
        cells = np.where(steps > 0, cells / np.maximum(steps, 1), np.nan)
    labels = [
        f"rank {start}" if per_row == 1 else f"ranks {start}-{min(start + per_row, world_size) - 1}"
        for start in starts
    ]
    return heatmap(times - origin, labels, cells, "share" if is_share else "")


def _vector_in(json: bytes) -> Array:
    value = _native.object_of(json, False)
    return value if isinstance(value, np.ndarray) and value.ndim == 1 else np.empty(0)
