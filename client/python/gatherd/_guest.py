from __future__ import annotations

import os
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any

from . import _host, _native
from ._metrics import Metrics
from ._timer import Timer


class Guest:
    """Logs into a job without being one of its ranks, as `guest` returns it.

    Nobody waits for it, and its end, clean or not, is no failure of the job. Any thread may use it.
    """

    def __init__(self, session: _native.Session) -> None:
        self._session = session

    def log(
        self, metrics: Metrics, step: float, *, phase: str = "train", commit: bool = False
    ) -> None:
        """Captures the values and returns. Steps may come in any order, and again.

        All values for a step combine, with those of other guests and of the ranks. `commit` is
        there for code that also runs on ranks, and has no effect.
        """
        self._session.log(metrics, step, phase, commit, None)

    def timer(self, name: str, device: Any = None) -> AbstractContextManager[None]:
        """Times a `with` block, and never waits. This guest's next `log` records it."""
        return Timer(self._session, name, device)

    def latest(self, phase: str = "train") -> dict[str, Any] | None:
        """The newest row that this guest has heard of, which tells how far the ranks are."""
        return self._session.latest(phase)

    def flush(self) -> bool:
        """Waits until the chief holds all that was logged. False if it does not by the deadline."""
        return self._session.flush()

    def close(self) -> None:
        """Flushes and leaves. May be called again."""
        self._session.close(b"")

    def __enter__(self) -> Guest:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._session.close(_host.goodbye(error))


def guest(
    *,
    dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    name: str | None = None,
    connect_timeout: float = 300,
) -> Guest:
    """Joins a running job with no rank, as a rollout worker, an evaluator or a data server does.

    The job is that of the run directory `dir`, or of the chief at `address`. It waits for the job
    to begin. `name` is for the chief's log, and need not be unique.
    """
    _host.close_with_forked_process()
    directory = os.fsencode("" if dir is None else dir)
    label = "" if name is None else name
    return Guest(_native.connect_guest(directory, address or "", label, connect_timeout))
