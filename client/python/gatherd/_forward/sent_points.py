"""Keeps a tracker, which can only add points, from getting two values for one step."""

from collections import OrderedDict
from typing import Any

# An amendment of an older row than these is taken to change it.
_ROWS_REMEMBERED = 100_000


class SentPoints:
    def __init__(self) -> None:
        #: Whether the tracker has a point that is no longer current.
        self.is_outdated = False
        self._last_steps: dict[str, int] = {}
        self._rows: OrderedDict[tuple[str, int], list[tuple[tuple[str, ...], int]]] = OrderedDict()
        self._last_names: tuple[str, ...] = ()

    def add(
        self, prefix: str, step: int, values: dict[str, Any], displaces: bool, revises: bool
    ) -> dict[str, Any]:
        """Returns those of a row's values that can be added. The flags are `ValueFeed`'s."""
        earlier = self._rows.setdefault((prefix, step), [])
        if displaces or self.is_outdated:
            # A row that amends has all of its step's values again, and mostly only adds some.
            accounted_for = {
                name
                for names, digest in earlier
                if _digest([values.get(name) for name in names]) == digest
                for name in names
            }
            new = {name: v for name, v in values.items() if step > self._last_steps.get(name, -1)}
            if revises or values.keys() - accounted_for - new.keys():
                self.is_outdated = True
            values = new
        for name in values:
            self._last_steps[name] = max(step, self._last_steps.get(name, -1))
        # Rows share their names, which would otherwise take most of the memory.
        if (names := tuple(values)) != self._last_names:
            self._last_names = names
        earlier.append((self._last_names, _digest(list(values.values()))))
        if len(self._rows) > _ROWS_REMEMBERED:
            self._rows.popitem(last=False)
        return values


def _digest(values: list[Any]) -> int:
    # By their text, since lists have no hash, and no NaN equals another.
    return hash(repr(values))
