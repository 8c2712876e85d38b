"""A tracker for Accelerate: ``Accelerator(log_with=GatherdTracker("runs/exp1"))``."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from .._worker import Worker
from ._framework_log import FrameworkLog, kept_whole

try:
    from accelerate import Accelerator, PartialState
    from accelerate.tracking import GeneralTracker
except ModuleNotFoundError as error:
    raise ImportError("GatherdTracker needs Accelerate: pip install accelerate") from error

__all__ = ["GatherdTracker"]


class GatherdTracker(GeneralTracker):  # type: ignore[misc]
    """Combines what `accelerator.log` is given on every rank. A value may have a reducer.

    The arguments are those of `gatherd.connect`.
    """

    name = "gatherd"
    requires_logging_directory = False
    main_process_only = False

    def __init__(self, dir: str | os.PathLike[str] | None = None, **connect_options: Any) -> None:
        super().__init__()
        self._log = FrameworkLog(connect_options | ({"dir": dir} if dir else {}))
        _reach_every_rank()

    @property
    def tracker(self) -> Worker:
        """This rank's worker."""
        if not self._log.is_connected:
            state = PartialState()
            return self._log.worker(rank=state.process_index, world_size=state.num_processes)
        return self._log.worker()

    def start(self) -> None:
        _ = self.tracker

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        self.tracker.add_config(values)

    def log(self, values: dict[str, Any], step: int | None = None, phase: str = "train") -> None:
        self.start()
        self._log.log({key: kept_whole(value) for key, value in values.items()}, step, phase)

    def finish(self) -> None:
        self._log.finish_steps()
        self._log.close()


def _start(tracker: GatherdTracker, *args: Any, **kwargs: Any) -> None:
    tracker.start()


def _log(
    tracker: GatherdTracker, values: Any, step: int | None = None, log_kwargs: Any = None
) -> None:
    tracker.log(values, step, **(log_kwargs or {}).get(tracker.name, {}))


def _finish(tracker: GatherdTracker) -> None:
    # A rank that has never logged is a part of the job all the same.
    tracker.start()
    tracker.finish()


@functools.cache
def _reach_every_rank() -> None:
    """Accelerate calls trackers on the main process alone, whatever `main_process_only` says."""
    for name, call in (("init_trackers", _start), ("log", _log), ("end_training", _finish)):
        setattr(Accelerator, name, _also_elsewhere(getattr(Accelerator, name), call))


def _also_elsewhere(method: Callable[..., Any], call: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        for tracker in self.log_with:
            # Accelerate itself sees to those in `trackers`.
            if isinstance(tracker, GatherdTracker) and tracker not in self.trackers:
                call(tracker, *args, **kwargs)
        return result

    return wrapper
