import json
from pathlib import Path

from .._native import system_curves
from .._reading.system import Row, SystemRows


class MachineFigures:
    """Trackers file all values under a step, so these go along with the job's next row."""

    def __init__(self, dir: Path) -> None:
        self._rows = SystemRows(dir)
        self._unread = iter(self._rows)
        self._next: Row | None = None
        self._looked_at = 0

    def newest_until(self, milliseconds: int) -> dict[str, float]:
        """Those of one round, and each round's only once."""
        if self._next is None and milliseconds >= self._looked_at + 500:
            self._looked_at, self._unread = milliseconds, iter(self._rows)
            self._next = next(self._unread, None)
        newest: list[Row] = []
        while self._next is not None and self._next["time"] * 1000 <= milliseconds:
            if newest and newest[0]["time"] != self._next["time"]:
                newest.clear()
            newest.append(self._next)
            self._next = next(self._unread, None)
        return system_curves(json.dumps(newest).encode()) if newest else {}
