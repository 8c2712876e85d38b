"""What the loggers for training frameworks share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from .._metrics import Metrics, mean, text
from .._worker import Worker, connect, open_workers

Kind = TypeVar("Kind")
_DEEPEST = 16
_MOST_KEYS = 100_000

# Those that have connected a worker of their own, and not closed it.
_owners: list[FrameworkLog] = []


def callers(kind: type[Kind]) -> Iterator[Kind]:
    """The trainers that are running on this thread. Frameworks show theirs to no logger."""
    frame = sys._getframe().f_back
    while frame:
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] in ("self", "trainer"):
            first = frame.f_locals.get(code.co_varnames[0])
            if isinstance(first, kind):
                yield first
        frame = frame.f_back


def kept_whole(value: Any) -> Any:
    """Frameworks mean a list as one number for each class, and not as samples to average."""
    is_many = isinstance(value, (list, tuple)) or getattr(value, "shape", ()) not in ((), (1,))
    if not is_many:
        return value
    try:
        return mean(value, elementwise=True)
    except (TypeError, ValueError):
        return value


def _flattened(metrics: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """Keys as the record has them. What is nested too deep is left for `log` to refuse."""
    for key, value in metrics.items():
        name = f"{prefix}{key}" if prefix else key
        if isinstance(value, Mapping) and prefix.count("/") < _DEEPEST:
            yield from _flattened(value, f"{name}/")
        else:
            yield name, value


def scripts_worker(dir: str | os.PathLike[str] | None = None) -> Worker | None:
    """One that the script has connected itself, in `dir` if that is given."""
    of_loggers = [owner._worker for owner in _owners]
    workers = [worker for worker in open_workers() if worker not in of_loggers]
    return next((worker for worker in reversed(workers) if _is_in(worker, dir)), None)


def _is_in(worker: Worker, dir: str | os.PathLike[str] | None) -> bool:
    return dir is None or os.path.realpath(dir) == os.path.realpath(worker.dir)


class FrameworkLog:
    """Logs for a framework, which neither tells when a step is over nor closes a logger.

    So it is closed when the next one connects. A copy that is pickled for another process connects
    by itself.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.is_in_use: Callable[[], bool] = lambda: False
        #: What to close it with, if its framework gives no word of a failure.
        self.unfinished: str | None = None
        self._worker: Worker | None = None
        self._open_steps: dict[str, int] = {}
        # By phase and key, for calls that give no step.
        self._next_steps: dict[tuple[str, Any], int] = {}

    def __reduce__(self) -> tuple[type[FrameworkLog], tuple[dict[str, Any]]]:
        return FrameworkLog, (self.options,)

    @property
    def is_connected(self) -> bool:
        return self._worker is not None and self._worker._session.usable

    def worker(self, **defaults: Any) -> Worker:
        """An open worker that fits, and else one that is connected now."""
        if self._worker is not None and self.is_connected:
            return self._worker
        self._open_steps.clear()
        self._next_steps.clear()
        options = defaults | self.options
        for owner in [owner for owner in _owners if owner is self or not owner.is_in_use()]:
            owner.close(owner.unfinished)
        busy = (owner._worker for owner in _owners if owner._worker and owner.is_connected)
        self._worker = scripts_worker(self.options.get("dir")) or next(
            (worker for worker in busy if _is_in(worker, options.get("dir"))), None
        )
        if self._worker is None:
            self._worker = connect(**options)
            _owners.append(self)
        return self._worker

    def log(self, metrics: Mapping[str, Any], step: int | None, phase: str) -> None:
        """With no step, each key counts its own, so a rank's extra call shifts no other key."""
        self.worker()
        by_step: dict[int, dict[Any, Any]] = {} if step is None else {int(step): {}}
        for key, value in _flattened(metrics):
            own = self._next_steps.get((phase, key), 0) if step is None else int(step)
            if len(self._next_steps) < _MOST_KEYS or (phase, key) in self._next_steps:
                self._next_steps[phase, key] = own + 1
            by_step.setdefault(own, {})[key] = text(value) if isinstance(value, str) else value
        for own in sorted(by_step):
            self.log_as_is(by_step[own], own, phase)

    def log_as_is(self, metrics: Metrics, step: int, phase: str) -> None:
        self.worker().log(metrics, step, phase=phase)
        self._open_steps[phase] = step

    def finish_step(self, phase: str) -> None:
        if self._worker is None or not self.is_connected or phase not in self._open_steps:
            return
        step, is_strict = self._open_steps.pop(phase), self._worker._is_strict
        self._worker.log({}, step, phase=phase, commit=not is_strict)
        if is_strict:
            # A framework may come back to the step, which a strict worker refuses after a commit.
            self._worker.log({}, step + 1, phase=phase)

    def finish_steps(self) -> None:
        for phase in list(self._open_steps):
            self.finish_step(phase)
        if self._worker is not None and self.is_connected:
            self._worker.flush()

    def close(self, error: BaseException | str | None = None) -> None:
        """Ends the attempt, unless the worker is the script's, which may yet handle the error."""
        if self._worker is not None and self in _owners:
            _owners.remove(self)
            self._worker.close(error)
        self._worker = self.unfinished = None
