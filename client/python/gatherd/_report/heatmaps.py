"""The report's layers against steps, and ranks against time."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .thinning import bins_of, for_json, spread_out
from .tracks import Track

_LAYER = re.compile(r"(weight|grad|act)/(.*)/(norm|mean|std|absmax)", re.DOTALL)
_MOST_LAYERS = 1000
_MOST_RANK_ROWS = 64
_MOST_RANK_MAPS = 24
_TIME_BINS = 100


def layer_maps(numbers: list[Track], most_cells: int) -> list[dict[str, Any]]:
    """A cell has the largest magnitude of its steps, and none if one of them is not finite."""
    groups: dict[str, list[tuple[str, Track]]] = {}
    for track in numbers:
        if found := _LAYER.fullmatch(track.key):
            groups.setdefault(f"{track.prefix}{found[1]} {found[3]}", []).append((found[2], track))
    most_bins = min(100, most_cells // max(1, sum(map(len, groups.values()))))
    maps = []
    for name, layers in sorted(groups.items(), key=lambda item: "grad norm" not in item[0]):
        shown = [layers[index] for index in spread_out(len(layers), _MOST_LAYERS)]
        points = [track.points() for _, track in shown]
        # Even stretches of the steps that have values, so that no column is empty by chance.
        all_steps = np.unique(np.concatenate([steps for steps, _ in points]))
        ends = all_steps[spread_out(len(all_steps), max(1, most_bins))]
        count = len(ends)
        cells = np.full((len(shown), count), -np.inf)
        for row, (steps, values) in zip(cells, points, strict=True):
            sizes = np.where(np.isnan(values), np.inf, np.abs(values))
            np.maximum.at(row, np.searchsorted(ends, steps), sizes)
        maps.append(
            {
                "name": name,
                "x": ends.tolist(),
                "y": [layer for layer, _ in shown],
                "z": [for_json(row, 3) for row in cells],
            }
        )
    return maps


def rank_maps(
    tracks: dict[str, list[Track]], world_size: int, origin: float
) -> list[dict[str, Any]]:
    maps: list[dict[str, Any]] = []
    for name, track, is_share in _rank_sources(tracks):
        if len(maps) == _MOST_RANK_MAPS:
            break
        column = track.column()
        seconds = track.run.time[column.rows] - origin
        count = min(_TIME_BINS, len(seconds))
        bins = bins_of(seconds, count)
        per_row = -(-world_size // _MOST_RANK_ROWS)
        rows = np.arange(world_size) // per_row
        shape = (int(rows[-1]) + 1, count)
        if is_share:
            lists = column.values() if track.holds_objects else None
            cells = _shares(column.numbers() if lists is None else lists, bins, rows, shape)
        else:
            cells = _greatest(column.values(), bins, rows, shape)
        maps.append(
            {
                "name": name,
                "x": for_json(np.linspace(seconds.min(), seconds.max(), count), 6),
                "y": list(range(0, world_size, per_row)),
                "z": [for_json(row, 3) for row in cells],
            }
        )
    return maps


def _rank_sources(tracks: dict[str, list[Track]]) -> Iterator[tuple[str, Track, bool]]:
    for track in tracks.get("metrics", []):
        if track.key.endswith("/slowest_rank") and not track.holds_objects:
            section = track.name.removesuffix("/slowest_rank")
            yield f"share of the steps at which it was slowest in {section}", track, True
    for track in tracks.get("per_rank", []):
        if track.holds_objects:
            yield f"{track.name} on each rank", track, False
    for track in tracks.get("max_rank", []):
        if not track.holds_objects:
            yield f"share of the steps at which it had the greatest {track.name}", track, True
    for track in tracks.get("missing", []):
        yield f"share of the incomplete {track.prefix[:-1]} rows that lack the rank", track, True


def _shares(
    named: Any, bins: NDArray[np.int64], rows: NDArray[np.int64], shape: tuple[int, int]
) -> NDArray[np.float64]:
    """`named` has a rank for each step, or a list of ranks."""
    steps = np.bincount(bins, minlength=shape[1])
    if isinstance(named, list):
        named = [ranks if _is_vector(ranks) else np.empty(0) for ranks in named]
        bins, named = np.repeat(bins, list(map(len, named))), np.concatenate(named)
    is_rank = (named >= 0) & (named < len(rows))
    counts = np.zeros(shape)
    np.add.at(counts, (rows[named[is_rank].astype(np.int64)], bins[is_rank]), 1)
    return np.where(steps > 0, counts / np.maximum(steps, 1), np.nan)


def _greatest(
    lists: list[Any], bins: NDArray[np.int64], rows: NDArray[np.int64], shape: tuple[int, int]
) -> NDArray[np.float64]:
    cells = np.full(shape, np.nan)
    for values, place in zip(lists, bins.tolist(), strict=True):
        if _is_vector(values):
            np.fmax.at(cells[:, place], rows[: len(values)], values[: len(rows)])
    return cells


def _is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1
