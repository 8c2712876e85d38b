"""What the loggers for training frameworks share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from .._metrics import mean, text
from .._worker import Worker, connect, open_workers

Kind = TypeVar("Kind")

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
        worker = self.worker()
        step = self._open_steps.get(phase, -1) + 1 if step is None else int(step)
        self._open_steps[phase] = step
        values = {key: text(v) if isinstance(v, str) else v for key, v in metrics.items()}
        worker.log(values, step, phase=phase)

    def finish_step(self, phase: str) -> None:
        if self._worker is not None and self.is_connected and phase in self._open_steps:
            self._worker.log({}, self._open_steps.pop(phase), phase=phase, commit=True)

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
