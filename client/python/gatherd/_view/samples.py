"""Values that are no single numbers: histograms, arrays and texts, at a few steps each."""

from typing import Any

import numpy as np

from .. import _native
from .._cache.snapshot import Snapshot, Track
from .thinning import packed, spread_out, thinned

_LONGEST_ARRAY = 1024
_MOST_CHANGES = 20


def arrays_in(snapshot: Snapshot) -> dict[str, Track]:
    """A histogram is the track of its counts."""
    tracks = (t for t in snapshot.tracks if t.field == "metrics" and t.holds_objects)
    return {
        snapshot.name_of(track).removesuffix(
            "/counts" * (_edges_of(track) in snapshot.tracks)
        ): track
        for track in tracks
        if not track.key.endswith("/edges")
    }


def texts_in(snapshot: Snapshot) -> dict[str, Track]:
    tracks = (t for t in snapshot.tracks if t.field == "text" and t.holds_objects)
    return {snapshot.name_of(track): track for track in tracks}


def array_samples(snapshot: Snapshot, track: Track, most: int) -> list[dict[str, Any]]:
    """`x` has a histogram's edges, or else the indexes of the elements."""
    values, edges = _last_lap(snapshot, track), _last_lap(snapshot, _edges_of(track))
    steps, samples = list(values), []
    for step in (steps[index] for index in spread_out(len(steps), most)):
        value = _native.object_of(values[step], False)
        bounds = _native.object_of(edges.get(step, b"null"), False)
        if not isinstance(value, np.ndarray) or value.size == 0:
            continue
        points = {"step": np.arange(value.size), "y": value.ravel().astype(np.float64)}
        points = thinned(points, _LONGEST_ARRAY)
        has_edges = isinstance(bounds, np.ndarray) and bounds.size == len(points["y"]) + 1
        x = bounds.ravel() if has_edges else points["step"]
        samples.append(
            {"step": step, "x": packed(x, may_round=True), "y": packed(points["y"], may_round=True)}
        )
    return samples


def text_changes(snapshot: Snapshot, track: Track, most_letters: int) -> list[tuple[int, str]]:
    """The newest first, each with the step at which it came."""
    changes: list[tuple[int, bytes]] = []
    for step, json in _last_lap(snapshot, track).items():
        if not changes or changes[-1][1] != json:
            changes.append((step, json))
    texts = []
    for step, json in reversed(changes[-_MOST_CHANGES:]):
        text = str(_native.object_of(json, True))
        if most_letters > 0:
            texts.append((step, text[:most_letters] + "…" * (len(text) > most_letters)))
        most_letters -= len(text)
    return texts


def _edges_of(counts: Track) -> Track:
    return counts._replace(key=counts.key.removesuffix("/counts") + "/edges")


def _last_lap(snapshot: Snapshot, track: Track) -> dict[int, bytes]:
    points = snapshot.points(track)
    is_last = points["lap"] == points["lap"].max(initial=0)
    return dict(zip(points["step"][is_last].tolist(), points["value"][is_last], strict=True))
