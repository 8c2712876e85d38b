"""What a cache holds at one moment. Its file `index` says so, and names all other files."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .parts import OBJECT, REAL, Array, Damaged, Extent, Part, Piece, reading

# Any other release makes its own, since its rule may differ.
_FORMAT = f"{_native.version}/1"
_MOST_HEADLINES = 12


class Track(NamedTuple):
    """The numbers, or else the objects, of one key in one series."""

    series: int
    field: str
    key: str
    holds_objects: bool = False


class Stint(NamedTuple):
    """What one attempt has logged in one series, be that current or not."""

    attempt: int
    steps: float
    series: int
    first_step: int
    last_step: int
    last_time: float


@dataclass
class Snapshot:
    folder: Path = Path()
    # Names the file of the timeline, and is new whenever any value is.
    revision: str = ""
    # New whenever the older values count differently.
    history: str = ""
    # What `metrics.jsonl` and `run.json` looked like, or None if that may hide a change.
    record_stamp: list[int] | None = None
    run_stamp: list[int] | None = None
    checked_bytes: int = 0
    checksum: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    # Each one's series, field, key and kind, in the order in which they first came.
    columns: list[tuple[int, str, str, int]] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    # The last number of each headline key, by the name of its curve.
    latest: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        """It is empty unless the folder has a sound index."""
        try:
            saved = json.loads(unpacked(folder / "index"))
            if saved.pop("format") != _FORMAT:
                return cls()
            saved["columns"] = list(map(tuple, saved["columns"]))
            saved["parts"] = [
                Part(folder, name, size, weight, [Extent(*one) for one in extents], replaced)
                for name, size, weight, extents, replaced in saved["parts"]
            ]
            snapshot = cls(folder, **saved)
            return snapshot if all(map(re.compile(r"\w+").fullmatch, snapshot.names())) else cls()
        except (Damaged, ValueError, LookupError, TypeError):
            return cls()

    def save(self) -> None:
        saved = {one.name: getattr(self, one.name) for one in fields(self)[1:]}
        saved["parts"] = [(p.name, p.size, p.weight, p.extents, p.replaced) for p in self.parts]
        draft = self.folder / "index.draft"
        draft.unlink(missing_ok=True)
        write_packed(draft, json.dumps(saved | {"format": _FORMAT}).encode())
        draft.replace(self.folder / "index")

    def names(self) -> set[str]:
        """What the names of its files begin with."""
        return {self.revision, self.history, *(part.name for part in self.parts)}

    def prefix_of(self, series: int) -> str:
        prefix: str = self.facts["series"][series][1]
        return prefix

    def name_of(self, track: Track) -> str:
        return self.prefix_of(track.series) + track.key

    @cached_property
    def tracks(self) -> dict[Track, list[int]]:
        """With the numbers of their columns."""
        tracks: dict[Any, list[int]] = {}
        for number, (series, field_name, key, kind) in enumerate(self.columns):
            tracks.setdefault(Track(series, field_name, key, kind == OBJECT), []).append(number)
        return tracks

    @cached_property
    def curves(self) -> dict[str, Track]:
        """The tracks of `metrics` that hold numbers, by name."""
        return {
            self.name_of(track): track
            for track in self.tracks
            if track.field == "metrics" and not track.holds_objects
        }

    @cached_property
    def headlines(self) -> list[str]:
        """Known by their extremes. A run that has none shows its first two curves instead."""
        named = [self.name_of(track) for track in self.tracks if track.field == "max"]
        names = [name for name in dict.fromkeys(named) if name in self.curves]
        names = names or list(self.curves)[:2]
        return sorted(names, key=lambda name: "loss" not in name)[:_MOST_HEADLINES]

    @cached_property
    def stints(self) -> list[Stint]:
        """By attempt. Within one, that with the most steps is the last."""
        return sorted(Stint(*stint) for stint in self.facts.get("stints", []))

    def extents(self) -> Iterator[Extent]:
        """Of rows that were current when their part was written."""
        return (extent for part in self.parts for extent in part.extents if extent.attempt >= 0)

    def scan(
        self, tracks: Iterable[Track], names: list[str], parts: Iterable[Part] | None = None
    ) -> Iterator[tuple[dict[str, Array], dict[Track, tuple[Array, Array]]]]:
        """Part by part: those columns of its rows, and each track's current rows and values."""
        owners = {number: track for track in tracks for number in self.tracks.get(track, [])}
        wanted = np.array(list(owners), np.int32)
        for part in self.parts if parts is None else parts:
            if not (pieces := part.pieces(wanted)):
                continue
            rows, found = part.rows(names), dict[Track, tuple[Array, Array]]()
            is_all_current = rows["is_current"].all()
            for piece in pieces:
                own, values = piece.rows, self._values_of(piece)
                if not is_all_current:
                    is_current = rows["is_current"][own]
                    own, values = own[is_current], values[is_current]
                if other := found.get(owners[piece.column]):
                    own, values = np.append(other[0], own), np.append(other[1], values)
                if len(own):
                    found[owners[piece.column]] = own, values
            yield rows, found

    def points(self, track: Track) -> dict[str, Array]:
        """All its values, with their laps, steps and times, in the order of laps and steps."""
        names = ["lap", "step", "time"]
        pieces = [
            [*(rows[name][own] for name in names), values]
            for rows, found in self.scan([track], names)
            for own, values in found.values()
        ]
        joined = list(map(np.concatenate, zip(*pieces, strict=True))) or [np.empty(0, int)] * 4
        order = np.lexsort(joined[1::-1])
        return {name: one[order] for name, one in zip([*names, "value"], joined, strict=True)}

    def find_latest(self) -> dict[str, float]:
        tracks = [self.curves[name] for name in self.headlines]
        best: dict[Track, tuple[int, int, float]] = {}
        for part in reversed(self.parts):
            ends = {
                extent.series: (extent.lap, extent.last_step)
                for extent in sorted(
                    part.extents, key=lambda extent: (extent.lap, extent.last_step)
                )
            }
            wanted = [t for t in tracks if ends.get(t.series, (-1, -1)) > best.get(t, (-1, -1))]
            for rows, found in self.scan(wanted, ["lap", "step"], [part] if wanted else []):
                for track, (own, values) in found.items():
                    last = np.lexsort([rows["step"][own], rows["lap"][own]])[-1]
                    point = int(rows["lap"][own[last]]), int(rows["step"][own[last]])
                    best[track] = max(best.get(track, (-1, -1, 0.0)), (*point, float(values[last])))
        return {self.name_of(track): best[track][2] for track in tracks if track in best}

    def _values_of(self, piece: Piece) -> Array:
        kind = self.columns[piece.column][3]
        if kind == OBJECT:
            return piece.values
        return piece.values.view(np.float64) if kind == REAL else piece.values.astype(np.float64)


def write_packed(path: Path, content: bytes) -> None:
    """zlib's checksum tells later whether it is whole."""
    with path.open("xb") as file:
        file.write(zlib.compress(content, 1))


def unpacked(path: Path) -> bytes:
    with reading():
        try:
            return zlib.decompress(path.read_bytes())
        except zlib.error as error:
            raise Damaged(error) from error
