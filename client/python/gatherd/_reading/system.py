"""Reads `system.jsonl`, which has the figures of a run's machines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .terminal import say

Row = dict[str, Any]


class SystemRows:
    """Each iteration goes on where the last has stopped."""

    def __init__(self, dir: Path) -> None:
        self._path, self._offset = dir / "system.jsonl", 0

    def __iter__(self) -> Iterator[Row]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                row = _row_of(line)
                # It may be on its way.
                if row is None and not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                if row is not None:
                    yield row
                elif line.strip():
                    say("warning", f'left out a line of "{self._path}" that cannot be read')


def _row_of(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and isinstance(row.get("time"), int | float) else None
