"""What the loggers for training frameworks share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._worker import Worker, connect, open_workers


class FrameworkLog:
    """Logs for a framework, which neither tells when a step is over nor closes a logger.

    A copy that is pickled for another process connects by itself.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self._worker: Worker | None = None
        self._is_own = False
        self._open_steps: dict[str, int] = {}

    def __reduce__(self) -> tuple[type[FrameworkLog], tuple[dict[str, Any]]]:
        return FrameworkLog, (self.options,)

    @property
    def is_connected(self) -> bool:
        return self._worker is not None and self._worker._session.usable

    def worker(self, **defaults: Any) -> Worker:
        """The script's own open worker, if that fits, and else one that is connected now."""
        if self._worker is None or not self.is_connected:
            self._open_steps.clear()
            shared = self._open_one_that_fits()
            self._is_own = shared is None
            self._worker = shared or connect(**defaults | self.options)
        return self._worker

    def _open_one_that_fits(self) -> Worker | None:
        wanted = self.options.get("dir")
        for worker in reversed(open_workers()):
            if wanted is None or os.path.realpath(wanted) == os.path.realpath(worker.dir):
                return worker
        return None

    def log(self, metrics: Mapping[str, Any], step: int | None, phase: str) -> None:
        worker = self.worker()
        step = self._open_steps.get(phase, -1) + 1 if step is None else int(step)
        self._open_steps[phase] = step
        values = {key: value for key, value in metrics.items() if not isinstance(value, str)}
        worker.log(values, step, phase=phase)

    def finish_steps(self) -> None:
        if self._worker is None or not self.is_connected:
            return
        while self._open_steps:
            phase, step = self._open_steps.popitem()
            self._worker.log({}, step, phase=phase, commit=True)
        self._worker.flush()

    def fail(self, error: BaseException | str) -> None:
        """Ends the attempt, unless the worker is the script's, which may yet handle the error."""
        if self._worker is not None and self._is_own:
            self._worker.close(error)
