from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from sys import _getframe
from types import TracebackType
from typing import Any

from . import _host, _native
from ._collectives import Collectives
from ._metrics import Metrics


class _Timer:
    __slots__ = ("_name", "_session", "_starts")

    def __init__(self, session: _native.Session, name: str) -> None:
        self._session = session
        self._name = name
        self._starts: list[int] = []

    def __enter__(self) -> None:
        self._starts.append(self._session.begin_section(self._name))

    def __exit__(self, *exception: object) -> None:
        self._session.end_section(self._name, self._starts.pop())


class Worker(Collectives):
    """One rank of a job, as `connect` returns it. Any thread may use it.

    Leaving its `with` block closes it, and tells the other ranks of any exception.
    """

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._log = session.log

    @property
    def rank(self) -> int:
        """From 0 to `world_size` - 1."""
        return self._session.placement[0]

    @property
    def world_size(self) -> int:
        """The number of ranks in the job."""
        return self._session.placement[1]

    @property
    def dir(self) -> Path:
        """The run directory. For a chief on another host, its path there."""
        return Path(os.fsdecode(self._session.dir))

    def log(
        self, metrics: Metrics, step: int, *, phase: str = "train", commit: bool = False
    ) -> None:
        """Captures the values and returns: it never waits for the GPU, the chief or another rank.

        Calls for one step fold together. The step is finished by `commit=True`, by logging a later
        one in that phase, or by `close`. A value that cannot be logged is skipped with a warning.
        """
        # Asking from native code would make Python build an object for this frame at each call.
        try:
            frame = _getframe(1)
        except ValueError:
            frame = None
        self._log(metrics, step, phase, commit, frame)

    def timer(self, name: str) -> AbstractContextManager[None]:
        """Times a `with` block on the host's clock. This rank's next `log` records it.

        The row gets `timer/NAME/mean`, `/max` and `/slowest_rank`, in seconds per use, and the
        chief warns of a rank that stays slower than its peers.
        """
        return _Timer(self._session, name)

    def flush(self) -> bool:
        """Waits until the chief holds all that was logged. False if it does not by the deadline.

        It finishes no step, and waits for no other rank.
        """
        return self._session.flush()

    def latest(self, phase: str = "train") -> dict[str, Any] | None:
        """The newest row that this rank has heard of. For display: ranks may see different rows."""
        return self._session.latest(phase)

    def group(self, ranks: Iterable[int], name: str = "") -> _native.Group:
        """Some ranks, with a sequence of rounds of their own. It needs no communication."""
        return self._session.group(ranks, name)

    def local_group(self, *, timeout: float | None = None) -> _native.Group:
        """The ranks on this host. Waits until all ranks have connected."""
        return self._session.local_group(timeout)

    def close(self) -> None:
        """Finishes this rank's steps, flushes and leaves the job. May be called again."""
        self._session.close(b"")

    def __enter__(self) -> Worker:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._session.close(_host.failure_text(error))

    def __repr__(self) -> str:
        return f"<gatherd.Worker: rank {self.rank} of {self.world_size} in {str(self.dir)!r}>"


# What the adapters use: the workers that the program made, else one made for them.
_connected: list[weakref.ref[Worker]] = []
_made_for_adapters: list[Worker] = []


def connect(
    *,
    dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    timeout: float = 1800,
    connect_timeout: float = 300,
    strict: bool = False,
) -> Worker:
    """Joins a job, and returns once the chief has admitted this rank.

    The ranks meet in the run directory `dir`, where rank 0 starts a chief if there is none, or at
    a running chief's `address`. `rank` and `world_size` come from the launcher unless given; with
    no launcher this is a job of one rank. `timeout` is the collectives' default, in seconds. With
    `strict`, `log` waits for room instead of dropping and raises instead of warning.
    """
    # It holds the rank that this call asks for.
    while _made_for_adapters:
        _made_for_adapters.pop().close()
    worker = open_worker(dir, address, rank, world_size, timeout, connect_timeout, strict)
    _connected.append(weakref.ref(worker, _connected.remove))
    return worker


def open_worker(
    dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    timeout: float = 1800,
    connect_timeout: float = 300,
    strict: bool = False,
    meeting_point: str = "",
) -> Worker:
    _host.close_with_forked_process()
    session = _native.connect(
        os.fsencode("" if dir is None else dir),
        address or "",
        rank,
        world_size,
        timeout,
        connect_timeout,
        bool(strict),
        _host.framework_place(),
        os.fsencode(_host.PROGRAM),
        meeting_point,
    )
    return Worker(session)


def open_workers() -> list[Worker]:
    """The workers of this process that are not closed, the newest last."""
    workers = [*_made_for_adapters, *(reference() for reference in list(_connected))]
    return [worker for worker in workers if worker and worker._session.usable]


def job_place() -> tuple[int, int] | None:
    """The rank and the world size, or None if this process is not part of a job."""
    for worker in reversed(open_workers()):
        if worker._session.placement[2]:
            return worker.rank, worker.world_size
    rank, world_size, in_job = _native.placement(_host.framework_place())
    return (rank, world_size) if in_job else None


def job_worker() -> Worker | None:
    """The worker that an adapter should use, connected now if need be. None for a lone rank."""
    place = job_place()
    if place is None or place[1] == 1:
        return None
    for worker in reversed(open_workers()):
        if (worker.rank, worker.world_size) == place:
            return worker
    _made_for_adapters.append(open_worker())
    return _made_for_adapters[-1]
