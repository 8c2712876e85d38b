"""Files a tracker's numbers under its steps, in a phase for each of its runs or writers."""

import numbers
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ... import _native
from .. import rank

_DEEPEST = 16
_MOST_KEYS = 100_000
_MOST_WRITERS = 64


def numbers_in(values: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """With nested keys joined. Images, texts, lists and the like are left out."""
    found = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            # W&B writes media as mappings with a `_type`.
            if depth < _DEEPEST and "_type" not in value:
                found.update(numbers_in(value, f"{prefix}{key}/", depth + 1))
        elif (number := _as_number(value)) is not None:
            found[f"{prefix}{key}"] = number
    return found


def _as_number(value: Any) -> Any:
    """A tensor stays one, since to read it would wait for the GPU."""
    if isinstance(value, numbers.Real):
        with suppress(OverflowError):
            return float(value)
    shape, dtype = getattr(value, "shape", None), str(getattr(value, "dtype", ""))
    is_single = isinstance(shape, tuple) and all(size == 1 for size in shape)
    is_real = dtype.removeprefix("torch.").startswith(("float", "bfloat", "int", "uint", "bool"))
    return value if is_single and is_real else None


class Phase:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._last_steps: dict[str, int] = {}

    def log(self, values: dict[str, Any], step: Any) -> None:
        """With no step, each key counts its own."""
        if step is not None and not 0 <= int(step) < 2**62:
            return
        worker = rank.connect_alone(trains=False) if values else None
        if self._name is None or worker is None:
            return
        by_step: dict[int, dict[str, Any]] = {}
        for key, value in values.items():
            own = self._last_steps.get(key, -1) + 1 if step is None else int(step)
            by_step.setdefault(own, {})[key] = value
        for own, metrics in sorted(by_step.items()):
            if not worker._is_strict and any(self._last_steps.get(key) == own for key in metrics):
                # The later value counts, as in the tracker. An open step would average the two.
                worker._log({}, own, self._name, True, None)
            worker._log(metrics, own, self._name, False, None)
            if len(self._last_steps) < _MOST_KEYS:
                self._last_steps.update(dict.fromkeys(metrics, own))
            else:
                self._last_steps.update({key: own for key in metrics if key in self._last_steps})


class Phases:
    """`wandb`, `wandb-2` and so on, in the order in which the writers first get a number."""

    def __init__(self, tracker: str) -> None:
        self._tracker = tracker
        self._phases: dict[str, Phase] = {}
        self._beyond_limit: Phase | None = None

    def log(self, writer: str, values: dict[str, Any], step: Any) -> None:
        if values:
            self._phase_of(writer).log(values, step)

    def _phase_of(self, writer: str) -> Phase:
        if writer not in self._phases and len(self._phases) < _MOST_WRITERS:
            suffix = f"-{len(self._phases) + 1}" if self._phases else ""
            self._phases[writer] = Phase(self._tracker + suffix)
        if writer in self._phases:
            return self._phases[writer]
        if self._beyond_limit is None:
            _native.warn(f"records only the first {_MOST_WRITERS} writers of {self._tracker}")
            self._beyond_limit = Phase(None)
        return self._beyond_limit


class Nesting(threading.local):
    """A tracker's functions call one another, and only the script's own call counts."""

    is_inside = False

    @contextmanager
    def call(self) -> Iterator[bool]:
        """Gives whether it is the outermost."""
        was_inside, self.is_inside = self.is_inside, True
        try:
            yield not was_inside
        finally:
            self.is_inside = was_inside
