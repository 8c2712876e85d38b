"""The figures of hosts and ranks against time, in a memory that does not grow with the run."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._reading.system import SystemRows
from .heatmaps import heatmap

_COLUMNS = 128
_MOST_ROWS = 96
_FIGURES = {name: number for number, name in enumerate(dict.fromkeys(_native.figure_names()))}
_BYTES = ("memory", "memory_total", "disk_free", "disk_size", "gpu_memory")
_RATES = ("network_in", "network_out", "infiniband_in", "infiniband_out")
_SHARES = ("pressure_cpu", "pressure_memory", "pressure_io", "gpu_use")
_UNITS = dict.fromkeys(_BYTES, "bytes") | dict.fromkeys(_RATES, "bytes/s")
_UNITS |= dict.fromkeys(_SHARES, "share")


class Machines:
    """A cell is a mean. When the columns are used up, each pair of them becomes one."""

    def __init__(self, dir: Path) -> None:
        self._rows, self._lock = SystemRows(dir), threading.Lock()
        self._start: float | None = None
        self._seconds_per_column = 1.0
        # By whether it is of ranks, a place in the order, and a label: sums and counts.
        self._cells: dict[tuple[bool, float, str], Any] = {}

    def maps(self, origin: float) -> dict[str, Any]:
        with self._lock:
            for row in self._rows:
                self._add(row)
            maps = {}
            for of_ranks, whose in ((True, "ranks"), (False, "hosts")):
                labels = sorted(label for label in self._cells if label[0] == of_ranks)
                if not labels:
                    continue
                sums, counts = np.stack([self._cells[label] for label in labels], axis=1)
                used = np.flatnonzero(counts.any(axis=(0, 2)))
                x = (self._start or 0) - origin + used * self._seconds_per_column
                means = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)[:, used]
                for figure, number in _FIGURES.items():
                    if counts[:, :, number].any():
                        rows, unit = [label[2] for label in labels], _UNITS.get(figure, "")
                        maps[f"{figure} of the {whose}"] = heatmap(
                            x, rows, means[:, :, number], unit
                        )
            return maps

    def _add(self, row: dict[str, Any]) -> None:
        rank, statistic = row.get("rank"), row.get("statistic")
        label = (False, 0.0, str(row.get("host")))
        if statistic is not None:
            label = (str(statistic).endswith("ranks"), -1.0, str(statistic))
        elif isinstance(rank, int):
            label = (True, rank, f"rank {rank}")
        if not 0 <= row["time"] < 1e12:
            return
        if label not in self._cells:
            if sum(known[0] == label[0] for known in self._cells) == _MOST_ROWS:
                return
            self._cells[label] = np.zeros((2, _COLUMNS, len(_FIGURES)))
        self._start = row["time"] if self._start is None else self._start
        while (column := int((row["time"] - self._start) / self._seconds_per_column)) >= _COLUMNS:
            self._seconds_per_column *= 2
            for cells in self._cells.values():
                cells[:, : _COLUMNS // 2] = cells[:, ::2] + cells[:, 1::2]
                cells[:, _COLUMNS // 2 :] = 0
        sums, counts = self._cells[label][:, max(column, 0)]
        for name, figure in row.items():
            if name in _FIGURES and isinstance(figure, int | float) and abs(figure) < 1e300:
                sums[_FIGURES[name]] += figure
                counts[_FIGURES[name]] += 1
