"""A run's values as NumPy arrays. src/record/reading/columns.h describes what they come from."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .terminal import Progress, say

REAL, INTEGER, FLAG, OBJECT = range(4)


@dataclass
class Column:
    field: str
    key: str
    rows: NDArray[Any]
    kinds: NDArray[np.uint8]
    bits: NDArray[np.int64]
    objects: list[Any]

    def part(self, chosen: NDArray[Any]) -> "Column":
        parts = self.rows[chosen], self.kinds[chosen], self.bits[chosen]
        return Column(self.field, self.key, *parts, self.objects)

    def numbers(self) -> NDArray[np.float64]:
        """It must have no objects."""
        return np.where(self.kinds == REAL, self.bits.view(np.float64), self.bits)

    def values(self) -> list[Any]:
        ways = zip(self.bits.view(np.float64).tolist(), self.bits.tolist(), strict=True)
        return [
            self.objects[whole] if kind == OBJECT else (real, whole, bool(whole))[kind]
            for kind, (real, whole) in zip(self.kinds.tolist(), ways, strict=True)
        ]


class Columns:
    def __init__(self, dir: str | os.PathLike[str], *, with_ranks: bool = False) -> None:
        with Progress() as progress:
            read = _native.read_columns(
                os.fsencode(dir), with_ranks, lambda done: progress.show(f"{dir}: {done:.0%} read")
            )
        self.time: NDArray[np.float64] = read["time"]
        self.attempt: NDArray[np.int64] = read["attempt"]
        self.step: NDArray[np.int64] = read["step"]
        self.series: NDArray[np.uint32] = read["series"]
        self.lap: NDArray[np.int64] = read["lap"]
        self.has_laps: bool = read["has_laps"]
        self.rewinds: list[tuple[str, int]] = read["rewinds"]
        self.recorded: int = read["recorded"]
        self.current: NDArray[np.uint32] = read["current"]
        self.series_names: list[tuple[str, str, str]] = read["series_names"]
        self.prefixes: list[str] = [prefix for _, _, prefix in self.series_names]
        self.columns = [Column(*parts) for parts in read["columns"]]
        path = os.path.join(dir, "metrics.jsonl")
        if self.recorded == 0 and os.path.getsize(path) > len("\ufeff\r\n".encode()):
            say("warning", f'no line of "{path}" is a row, as a chief writes them')

    def positions(self, rows: NDArray[Any]) -> NDArray[np.int64]:
        """For each kept row, its position among `rows`, or -1."""
        positions = np.full(len(self.time), -1)
        positions[rows] = np.arange(len(rows))
        return positions
