from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from sys import _getframe, exc_info
from types import TracebackType
from typing import Any, Protocol

from . import _host, _native
from ._collectives import Collectives
from ._errors import InvalidArgument
from ._metrics import Accumulator, Metrics
from ._timer import Timer


class Watching(Protocol):
    def remove(self) -> None: ...


class Worker(Collectives):
    """One rank of a job, as `connect` returns it. Any thread may use it.

    Leaving its `with` block closes it, and tells the other ranks of any exception.
    """

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._log = session.log
        self._watched: dict[object, list[Accumulator]] = {}
        self._watches: weakref.WeakSet[Watching] = weakref.WeakSet()
        # What `connect` was told of the run: an address, a directory, or neither.
        self._destination = ""
        self._is_strict = False
        self._is_in_with_block = False
        # A program may connect again inside the `except` block of its last failure.
        self._earlier_error_id = id(exc_info()[1])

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
        self, metrics: Metrics, step: float, *, phase: str = "train", commit: bool = False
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
        if not self._watched:
            return self._log(metrics, step, phase, commit, frame)
        self._log(metrics, step, phase, False, frame)
        watched, self._watched = self._watched, {}
        for batches in list(watched.values()):
            for batch in batches:
                self._log(batch, step, phase, False, frame)
        if commit:
            self._log({}, step, phase, True, frame)

    def timer(self, name: str, device: Any = None) -> AbstractContextManager[None]:
        """Times a `with` block, and never waits. This rank's next `log` records it.

        The row gets `timer/NAME/mean`, `/max` and `/slowest_rank`, in seconds per use, and
        `/seconds`, the step's total. The chief warns of a rank that stays slower than its peers.
        With a CUDA `device`, the time is that of the work on its current stream, else the host's.
        """
        return Timer(self._session, name, device)

    @contextmanager
    def in_collective(
        self, name: str, *, group: _native.Group | None = None, size: int | None = None
    ) -> Iterator[None]:
        """Says that a `with` block is a collective of the job's own, so a hang names its cause.

        PyTorch's need no such block. All members of `group`, by default the whole job, must give
        the same names and sizes in the same order. It never waits.
        """
        entry = self._session.enter_collective(name, group, size)
        has_failed = True
        try:
            yield
            has_failed = False
        finally:
            self._session.leave_collective(entry, has_failed)

    def watch(
        self,
        model: Any,
        optimizer: Any,
        *,
        every: int = 100,
        keys: Iterable[str] | None = None,
        histograms: bool = False,
    ) -> Watching:
        """Per-layer statistics of a PyTorch model, which may be sharded or compiled.

        At the optimizer's first step and each `every`-th after it, this rank's next `log` carries
        `/norm`, `/mean`, `/std` and `/absmax` of `weight/NAME`, `grad/NAME` and `act/NAME`, and
        `replicas_agree`. `keys` is a list of globs. The handle's `remove()` stops it.
        """
        from ._watch.watch import Watch

        watch = Watch(
            self._carry, model, optimizer, every, keys, histograms, self.world_size, self._watches
        )
        self._watches.add(watch)
        return watch

    def _carry(self, watch: object, batches: list[Accumulator]) -> None:
        # Statistics of two optimizer steps must not fold together, so the newer ones win.
        self._watched[watch] = batches

    def add_config(self, config: Any = None, **values: Any) -> None:
        """Adds to the `config` of `connect`, and replaces the keys that it has. Never waits."""
        from ._config import as_dict

        self._session.add_config(({} if config is None else as_dict(config)) | as_dict(values))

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

    def close(self, error: BaseException | str | None = None) -> None:
        """Finishes this rank's steps, flushes and leaves the job. May be called again.

        With an `error`, the other ranks and the record are told that this one has failed.
        """
        if error is None:
            self._close(_host.goodbye_of_plain_close(self._earlier_error_id))
        else:
            self._close(_host.goodbye(error))

    def _close(self, failure: bytes) -> None:
        _host.prepare_close(failure)
        for watch in list(self._watches):
            watch.remove()
        self._session.close(failure)

    def __enter__(self) -> Worker:
        self._is_in_with_block = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(_host.goodbye(error))

    def __del__(self, is_ending: Callable[[], bool] = _host.is_dropped_by_exit) -> None:
        if is_ending():
            self._session.keep_until_exit()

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
    config: Any = None,
) -> Worker:
    """Joins a job, and returns once the chief has admitted this rank.

    The ranks meet in the run directory `dir`, where rank 0 starts a chief if there is none, or at
    a running chief's `address`. `rank` and `world_size` come from the launcher unless given; with
    no launcher this is a job of one rank. `timeout` is the collectives' default, in seconds. With
    `strict`, `log` waits for room instead of dropping and raises instead of warning. `config`, a
    mapping, a dataclass or an `argparse.Namespace`, goes into `run.json` from the lowest rank.

    If this process still holds that rank of that run, as when a notebook's cell is run again, the
    earlier worker is closed and a new attempt begins. One inside its `with` block is left alone.

    Under `gatherd exec`, this returns the worker that `exec` has connected, if there is one.
    """
    if config is not None:
        from ._config import as_dict

        config = as_dict(config)
    if "GATHERD_EXEC" not in os.environ:
        worker = _connect_anew(dir, address, rank, world_size, timeout, connect_timeout, strict)
    else:
        from ._exec import rank as under_exec

        offered, dir = under_exec.offer_to_script(dir, address, rank, world_size)
        if offered:
            offered._session.set_options(timeout, bool(strict))
            offered._session.await_admission(connect_timeout)
        worker = offered or _connect_anew(
            dir, address, rank, world_size, timeout, connect_timeout, strict
        )
        under_exec.adopt(worker)
    worker._destination, worker._is_strict = _destination_of(dir, address), bool(strict)
    if config is not None:
        worker._session.add_config(config)
    return worker


def _connect_anew(
    dir: str | os.PathLike[str] | None,
    address: str | None,
    rank: int | None,
    world_size: int | None,
    timeout: float,
    connect_timeout: float,
    strict: bool,
) -> Worker:
    # It holds the rank that this call asks for.
    while _made_for_adapters:
        _made_for_adapters.pop().close()
    destination = _destination_of(dir, address)
    for earlier in open_workers():
        if not earlier._is_in_with_block and _holds_seat(earlier, destination, rank, world_size):
            earlier.close()
    worker = open_worker(dir, address, rank, world_size, timeout, connect_timeout, strict)
    _connected.append(weakref.ref(worker, _connected.remove))
    return worker


def open_in_background(rank: int, world_size: int) -> Worker:
    """For `gatherd exec`. Adapters take this worker as they would the script's."""
    worker = open_worker(rank=rank, world_size=world_size, in_background=True)
    _connected.append(weakref.ref(worker, _connected.remove))
    return worker


def _destination_of(dir: str | os.PathLike[str] | None, address: str | None) -> str:
    if address := address or os.environ.get("GATHERD_ADDRESS"):
        return address
    path = os.fsdecode(dir or os.environ.get("GATHERD_DIR", ""))
    # The native code refuses a NUL, with a better message.
    return os.path.realpath(path) if path and "\0" not in path else path


def _holds_seat(worker: Worker, destination: str, rank: int | None, size: int | None) -> bool:
    if destination:
        is_there = destination in (worker._destination, os.path.realpath(worker.dir))
    else:
        # With no directory, only a lone rank gets a new run each time.
        is_there = not worker._destination and worker.world_size > 1 and size != 1
    if is_there and rank is None and size != 1:
        try:
            rank = _native.placement(_host.framework_placement())[0]
        except InvalidArgument:
            # The launcher gives a rank and no size, and it is the rank that it gave before.
            return True
    return is_there and worker.rank == (rank or 0)


def open_worker(
    dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    timeout: float = 1800,
    connect_timeout: float = 300,
    strict: bool = False,
    meeting_point: str = "",
    in_background: bool = False,
) -> Worker:
    _host.close_with_forked_process()
    _host.notice_errors_of_threads()
    session = _native.connect(
        os.fsencode("" if dir is None else dir),
        address or "",
        rank,
        world_size,
        timeout,
        connect_timeout,
        bool(strict),
        _host.framework_placement(),
        os.fsencode(_host.PROGRAM),
        meeting_point,
        in_background,
    )
    return Worker(session)


def open_workers() -> list[Worker]:
    """The workers of this process that are not closed, the newest last."""
    workers = [*_made_for_adapters, *(reference() for reference in list(_connected))]
    return [worker for worker in workers if worker and worker._session.usable]


def job_placement() -> tuple[int, int] | None:
    """The rank and the world size, or None if this process is not part of a job."""
    for worker in reversed(open_workers()):
        if worker._session.placement[2]:
            return worker.rank, worker.world_size
    rank, world_size, in_job = _native.placement(_host.framework_placement())
    return (rank, world_size) if in_job else None


def job_worker() -> Worker | None:
    """The worker that an adapter should use, connected now if need be. None for a lone rank."""
    placement = job_placement()
    if placement is None or placement[1] == 1:
        return None
    for worker in reversed(open_workers()):
        if (worker.rank, worker.world_size) == placement:
            return worker
    _made_for_adapters.append(open_worker())
    return _made_for_adapters[-1]
