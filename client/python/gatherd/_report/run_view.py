"""What the report shows of one run, as JSON for report.js."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._reading.attempts import attempts_of, config_of, flattened
from .._reading.columns import Columns
from .._reading.terminal import say
from .heatmaps import layer_maps, rank_maps
from .thinning import for_json, spread_out, thinned
from .tracks import Track, tracks_of

# What all runs of a report share, so that its file stays under 20 MiB.
_POINTS = 400_000
_CELLS = 200_000
_BARS = 100_000
_LETTERS = 500_000

_MOST_POINTS = 2000
_MOST_HEADLINES = 12
_MOST_LAPS = 100
_MOST_EVENTS = 100
_MOST_LIFELINES = 64


def view_of(dir: Path, runs: int) -> dict[str, Any]:
    run = Columns(dir, with_ranks=True)
    if run.recorded == 0:
        say("note", f'"{dir}" has no rows yet, so its report has no curves')
    status, attempts, tracks = _native.status_of(os.fsencode(dir)), attempts_of(dir), tracks_of(run)
    metrics = tracks.get("metrics", [])
    numbers = [track for track in metrics if not track.holds_objects]
    starts = [attempt["started"] for attempt in attempts if attempt.get("started")]
    origin = min([*starts, *run.time[:1].tolist()], default=0)
    world_size = max([status["world_size"], *(one.get("world_size", 0) for one in attempts)])
    return {
        "name": str(dir),
        "healthy": status["healthy"],
        "outcome": status["outcome"],
        "ranks": status["world_size"],
        "attempts": len(attempts),
        "diagnosis": status["diagnosis"],
        "earlier": [
            f"Attempt {attempt['attempt']}: {text}"
            for attempt in attempts[-21:-1]
            for text in [finding["text"] for finding in attempt.get("findings", [])[:3]]
            or [attempt["outcome"]]
        ],
        "curves": _curves(numbers, tracks, _POINTS // runs),
        "events": _events(run, attempts),
        "arrays": _arrays([track for track in metrics if track.holds_objects], _BARS // runs),
        "texts": _texts(tracks.get("text", []), _LETTERS // runs),
        "layers": layer_maps(numbers, _CELLS // runs),
        "rankMaps": rank_maps(tracks, world_size, origin) if world_size > 1 else [],
        "lifelines": _lifelines(attempts, origin),
        "config": flattened(config_of(attempts)),
    }


def _curves(numbers: list[Track], tracks: dict[str, list[Track]], budget: int) -> list[Any]:
    extremes = {
        (field, track.name): track
        for field in ("min", "max", "min_rank", "max_rank")
        for track in tracks.get(field, [])
        if not track.holds_objects
    }
    with_extremes = [track.name for track in numbers if ("max", track.name) in extremes]
    headlines = set(sorted(with_extremes, key=lambda name: "loss" not in name)[:_MOST_HEADLINES])
    most = max(8, min(_MOST_POINTS, budget // max(1, len(numbers))))
    curves = []
    for track in numbers:
        is_headline = track.name in headlines
        laps = _laps(track, _MOST_POINTS if is_headline else most)
        curve = {
            "name": track.name,
            "prefix": track.prefix,
            "headline": is_headline,
            **laps[-1],
            "earlierLaps": laps[:-1],
        }
        for side in ("min", "max") if is_headline else ():
            own, ranks = (extremes.get((name, track.name)) for name in (side, f"{side}_rank"))
            if own and ranks and own.count == ranks.count:
                steps, values = own.points()
                kept = thinned(values, _MOST_POINTS // 2)
                curve[side] = {
                    "x": steps[kept].tolist(),
                    "y": for_json(values[kept]),
                    "ranks": for_json(ranks.points()[1][kept]),
                }
        curves.append(curve)
    return curves


def _laps(track: Track, most_points: int) -> list[dict[str, Any]]:
    """They share the points, so of very many laps only some are shown."""
    columns = list(track.laps().items())
    shown = spread_out(len(columns), max(2, min(_MOST_LAPS, most_points // 8)))
    laps = []
    for lap, column in (columns[index] for index in shown):
        values = column.numbers()
        kept = thinned(values, max(8, most_points // len(shown)))
        steps = track.run.step[column.rows[kept]]
        laps.append({"lap": lap, "x": steps.tolist(), "y": for_json(values[kept])})
    return laps


def _events(run: Columns, attempts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An event has the `prefix` of the curves that it is for."""
    prefixes = run.prefixes

    def at(row: int, kind: str, text: str) -> dict[str, Any]:
        step, prefix = int(run.step[row]), prefixes[run.series[row]]
        return {"kind": kind, "step": step, "prefix": prefix, "text": text}

    of_record = slice(run.recorded)
    pairs = run.attempt[of_record] * len(prefixes) + run.series[of_record]
    firsts = np.unique(pairs, return_index=True)[1]
    firsts = firsts[run.attempt[firsts] > 0][-_MOST_EVENTS:]
    events = [at(row, "attempt", f"attempt {run.attempt[row]}") for row in firsts]
    events += [
        {"kind": "rewind", "step": step, "prefix": prefix, "text": "rewind"}
        for prefix, step in run.rewinds[-_MOST_EVENTS:]
    ]
    findings = [finding for attempt in attempts for finding in attempt.get("findings", [])]
    # A finding's step is that of the phase that has come furthest.
    furthest = prefixes[run.series[run.step.argmax()]] if run.recorded else ""
    for finding in findings[-_MOST_EVENTS:]:
        if finding.get("step") is not None:
            ranks = finding["ranks"]
            who = f"rank {ranks[0]}" if len(ranks) == 1 else f"{len(ranks)} ranks"
            events.append(
                {
                    "kind": "finding",
                    "step": finding["step"],
                    "prefix": furthest,
                    "text": f"{finding['kind']}: {who}",
                    "detail": finding["text"],
                }
            )
    return events


def _arrays(tracks: list[Track], budget: int) -> list[dict[str, Any]]:
    """Histograms, and elementwise values by their index, at a few steps each."""
    longest = 1024
    by_name = {track.name: track for track in tracks}
    shown = [track for track in tracks if not track.key.endswith("/edges")]
    most = max(1, min(8, budget // (130 * max(1, len(shown)))))
    arrays = []
    for track in shown:
        steps, values = track.points()
        name = track.name.removesuffix("/counts")
        of_edges = by_name.get(f"{name}/edges")
        edges = dict(zip(*of_edges.points(), strict=True)) if of_edges else {}
        snapshots = []
        for index in spread_out(len(steps), most):
            value, bounds = values[index], edges.get(steps[index])
            if not isinstance(value, np.ndarray) or budget <= 0:
                continue
            kept = thinned(value.ravel().astype(np.float64), longest)
            has_edges = isinstance(bounds, np.ndarray) and bounds.size == len(kept) + 1
            budget -= 2 * len(kept)
            snapshots.append(
                {
                    "step": int(steps[index]),
                    "x": for_json(
                        np.ravel(bounds) if bounds is not None and has_edges else kept, 5
                    ),
                    "y": for_json(value.ravel()[kept], 5),
                }
            )
        if snapshots:
            arrays.append({"name": name if of_edges else track.name, "snapshots": snapshots})
    return arrays


def _texts(tracks: list[Track], budget: int) -> list[dict[str, Any]]:
    """Each key's latest changes, the newest first."""
    texts = []
    for track in tracks:
        steps, values = track.points()
        changes = [i for i, text in enumerate(values) if i == 0 or str(text) != str(values[i - 1])]
        left, entries = max(200, budget // len(tracks)), []
        for index in reversed(changes[-20:]):
            text = str(values[index])
            if left > 0:
                entries.append([int(steps[index]), text[:left] + "…" * (len(text) > left)])
            left -= len(text)
        texts.append({"name": track.name, "entries": entries})
    return texts


def _lifelines(attempts: list[dict[str, Any]], origin: float) -> list[dict[str, Any]]:
    """Of many ranks, those that a finding names come first, and then those that have failed."""
    lines = []
    for attempt in attempts[-20:]:
        faults = [finding for finding in attempt.get("findings", []) if finding.get("fault")]
        blamed = {rank for finding in faults for rank in finding["ranks"]}
        seats = sorted(
            enumerate(attempt.get("ranks", [])),
            key=lambda entry: (entry[0] not in blamed, "failure" not in entry[1]),
        )
        start = attempt.get("started") or origin
        for rank, seat in seats[:_MOST_LIFELINES]:
            end = seat.get("last_call_time") or attempt.get("ended") or start
            words = (seat.get("host"), seat.get("failure") or seat["state"], seat.get("last_call"))
            lines.append(
                {
                    "rank": rank,
                    "from": round(start - origin, 2),
                    "to": round(max(start, end) - origin, 2),
                    "kind": "blamed"
                    if rank in blamed
                    else "failed"
                    if "failure" in seat
                    else "sound",
                    "text": f"attempt {attempt['attempt']}, rank {rank}: "
                    + "; ".join(word[:200] for word in words if word),
                }
            )
    return lines
