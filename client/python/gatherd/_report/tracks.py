"""A run's current values, key by key and in the order of their laps and steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._reading.columns import OBJECT, Column, Columns


@dataclass
class Track:
    """One key of one phase and group. It is cut out of its column when that is asked for."""

    run: Columns
    whole: Column
    series: int
    count: int
    holds_objects: bool
    positions: NDArray[np.int64]

    @property
    def key(self) -> str:
        return self.whole.key

    @property
    def prefix(self) -> str:
        return self.run.prefixes[self.series]

    @property
    def name(self) -> str:
        return self.prefix + self.key

    def column(self) -> Column:
        rows = self.whole.rows
        is_own = (self.positions[rows] >= 0) & (self.run.series[rows] == self.series)
        chosen = np.flatnonzero(is_own & ((self.whole.kinds == OBJECT) == self.holds_objects))
        return self.whole.part(chosen[np.argsort(self.positions[rows[chosen]], kind="stable")])

    def laps(self) -> dict[int, Column]:
        column = self.column()
        numbers, starts = np.unique(self.run.lap[column.rows], return_index=True)
        parts = np.split(np.arange(len(column.rows)), starts[1:])
        return {lap: column.part(part) for lap, part in zip(numbers.tolist(), parts, strict=True)}

    def points(self) -> tuple[NDArray[np.int64], Any]:
        """The steps of its last lap, and an array of numbers or a list of objects."""
        column = self.column()
        laps = self.run.lap[column.rows]
        column = column.part(laps == laps[-1])
        values = column.values() if self.holds_objects else column.numbers()
        return self.run.step[column.rows], values


def tracks_of(run: Columns) -> dict[str, list[Track]]:
    """By the field of the row."""
    positions = run.positions(run.current)
    tracks: dict[str, list[Track]] = {}
    for column in run.columns:
        sorts = 2 * run.series[column.rows].astype(np.int64) + (column.kinds == OBJECT)
        counts = np.bincount(sorts[positions[column.rows] >= 0])
        tracks.setdefault(column.field, []).extend(
            Track(run, column, sort // 2, int(counts[sort]), sort % 2 == 1, positions)
            for sort in np.flatnonzero(counts).tolist()
        )
    return tracks
