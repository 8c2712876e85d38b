"""This process's one worker: when it connects, and how the script's own `connect` comes by it.

It connects in the background, so a chief that is slow or out of reach does not hold up the job.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import _host, _native, _worker
from .._errors import Error, Timeout
from .._secrets import redacted
from .._worker import Worker
from . import handover, lineage
from .early import notes

Placement = tuple[int, int]

# In seconds: how long the job is held up at most, and how long the rank then goes on trying.
_LONGEST_WAIT = 5
_LONGEST_TRY = 120


@dataclass
class _State:
    worker: Worker | None = None
    #: Where its launch has its store, which is a part of what the chief knows a launch by.
    rendezvous: tuple[str | None, ...] = ()
    #: Set while the chief has not admitted the worker: when to look again, and when to give up.
    pending: tuple[float, float] | None = None
    last_auto_step: int | None = None
    #: It connected with no process group, so it may yet turn out to be a launcher.
    is_provisional: bool = False
    may_connect_alone: bool = True
    has_script_connected: bool = False
    has_explained: bool = False
    #: The directory that the script asked for when it got `exec`'s instead.
    replaced_dir: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)


_state = _State()


def _forget_parent() -> None:
    global _state
    _state = _State(config=_state.config, may_connect_alone=False)


os.register_at_fork(after_in_child=_forget_parent)


def worker() -> Worker | None:
    """The one to log to, if there is any."""
    if _state.pending and time.monotonic() > _state.pending[0]:
        await_admission(0.001)
    current = _state.worker
    return current if current and current._session.usable else None


def placement() -> Placement | None:
    """This process's rank and size as far as they are known now, without connecting."""
    if current := worker():
        return current.rank, current.world_size
    try:
        return _native.placement(_host.framework_placement())[:2]
    except Error:
        # Lightning's own launcher sets a size and no rank.
        return None


def connect_alone(*, trains: bool) -> Worker | None:
    """`worker`, connected now if need be: for an optimizer's step, or else a tracker's call."""
    if (current := worker()) or not _state.may_connect_alone:
        return current
    with _state.lock:
        own = placement()
        if own is None or not _state.may_connect_alone:
            return worker()
        if lineage.is_helper(own[1]):
            _state.may_connect_alone = False
        elif trains or (_is_main_thread() and not lineage.has_launched_ranks(own[1])):
            _connect(own, is_provisional=True)
            await_admission()
    return worker()


def _is_main_thread() -> bool:
    """The verdict shows where the thread is that has connected."""
    return threading.current_thread() is threading.main_thread()


def join_group(own: Placement, rendezvous: dict[str, str]) -> None:
    """`rendezvous` has the variables that would say what the call's `init_method` says."""
    if above := notes.rank_above():
        pid, provisional_size = above
        if provisional_size in (None, own[1]) or own[1] == 1:
            return
        handover.ask(pid)
    with _state.lock, _variables(rendezvous):
        is_connected = worker() and placement() == own and _state.rendezvous == _rendezvous()
        if is_connected or _state.has_script_connected:
            _mark_children(None)
        else:
            _connect(own, is_provisional=False)


def confirm_group(own: Placement, rendezvous: dict[str, str]) -> None:
    """All ranks have come by now, so none still holds the run under an earlier rank and size."""
    with _state.lock:
        if _state.pending and _state.worker:
            try:
                _state.worker._session.await_admission(0.001)
            except Timeout:
                pass
            except Error:
                _close()
    join_group(own, rendezvous)


def _rendezvous() -> tuple[str | None, ...]:
    return os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _connect(own: Placement, *, is_provisional: bool) -> None:
    _close()
    _state.may_connect_alone = False
    _state.rendezvous = _rendezvous()
    _mark_children(own[1] if is_provisional else None)
    # An adapter may have connected already.
    fitting = [one for one in _worker.open_workers() if (one.rank, one.world_size) == own]
    try:
        _use(fitting[-1] if fitting else _worker.open_in_background(*own))
    except Error as error:
        return _do_without(error)
    if is_provisional:
        handover.offer(_give_way)


def _use(chosen: Worker) -> None:
    now = time.monotonic()
    _state.worker, _state.pending = chosen, (now, now + _LONGEST_TRY)
    notes.write(
        connects=os.getpid(), rank=chosen.rank, world_size=chosen.world_size, time=time.time()
    )
    _note_dir(chosen)
    if _state.config:
        chosen.add_config(_state.config)


def _note_dir(chosen: Worker) -> None:
    if chosen._session.dir:
        notes.write(dir=os.path.realpath(chosen.dir))


def _mark_children(provisional_size: int | None) -> None:
    _state.is_provisional = provisional_size is not None
    os.environ[notes.RANK_VARIABLE] = f"{os.getpid()} {provisional_size or ''}"


def _give_way() -> None:
    with _state.lock:
        if _state.is_provisional and not _state.has_script_connected:
            _close()


def _close() -> None:
    if earlier := _state.worker:
        _state.pending = None
        earlier.close()
        _state.worker = None


def _do_without(error: Error) -> None:
    _close()
    if not _state.has_explained:
        _state.has_explained = True
        notes.explain(f"this process runs without gatherd: {redacted(str(error))}")


def await_admission(seconds: float = _LONGEST_WAIT, *, is_last_try: bool = False) -> None:
    with _state.lock:
        current, pending = _state.worker, _state.pending
        if not current or not pending or not current._session.usable:
            return
        try:
            _state.last_auto_step = current._session.await_admission(seconds)
        except Error as error:
            now = time.monotonic()
            if isinstance(error, Timeout) and now < pending[1] and not is_last_try:
                _state.pending = now + 1, pending[1]
            else:
                _do_without(error)
        else:
            _state.pending = None
            _note_dir(current)


def step_after_earlier_attempts() -> int | None:
    """None as long as the chief has not said."""
    if worker() is None or _state.pending:
        return None
    return 0 if _state.last_auto_step is None else _state.last_auto_step + 1


def add_config(config: Any) -> None:
    """A config alone connects no process, since launchers have them too."""
    from .._config import as_dict

    plain = as_dict(config)
    _state.config = _state.config | plain
    if current := worker():
        current.add_config(plain)


def offer_to_script(
    dir: str | os.PathLike[str] | None, address: str | None, rank: int | None, size: int | None
) -> tuple[Worker | None, str | os.PathLike[str] | None]:
    """For the script's `connect`: the worker that it gets, or else the `dir` to connect to.

    The job has one run, which is in `exec`'s `--dir` if that was given, and else in the script's.
    """
    given, wanted = os.environ.get("GATHERD_DIR"), os.path.realpath(dir) if dir else None
    if not _is_this_rank(rank, size):
        # The job's own chief would refuse it.
        is_taken = given and wanted in (None, os.path.realpath(given)) and not notes.rank_above()
        return None, os.path.join(given, "script") if given and is_taken else dir
    if _state.has_script_connected:
        return None, None if wanted == _state.replaced_dir else dir
    if given and wanted not in (None, os.path.realpath(given)) and not address:
        _state.replaced_dir, dir = wanted, None
        if (placement() or (0, 1))[0] == 0 and not rank:
            _native.warn(f"the run is in exec's {given!a}, and not in the script's {wanted!a}")
    current = worker()
    if current is None:
        return None, dir
    is_elsewhere = dir and os.path.realpath(current.dir) != wanted
    is_elsewhere = is_elsewhere or address not in (None, os.environ.get("GATHERD_ADDRESS"))
    if not is_elsewhere and rank in (None, current.rank) and size in (None, current.world_size):
        return current, dir
    # A chief that has not heard of this rank would wait for it.
    await_admission()
    if not given:
        notes.write(unused_dir=os.path.realpath(current.dir))
    _close()
    return None, dir


def _is_this_rank(rank: int | None, size: int | None) -> bool:
    """A script may also make a job of its own, such as one of rank 0 alone."""
    if notes.rank_above():
        return False
    own = placement()
    if own is None or (own[1] == 1 and not _host.framework_placement()):
        return True
    return rank in (None, own[0]) and size in (None, own[1])


def adopt(scripts: Worker) -> None:
    """The hooks log to the script's worker from now on, and connect no other."""
    if not _is_this_rank(scripts.rank, scripts.world_size):
        return
    with _state.lock:
        _state.has_script_connected, _state.may_connect_alone = True, False
        _mark_children(None)
        if scripts is not _state.worker:
            _use(scripts)
        await_admission()


_host.before_exit.append(lambda: await_admission(is_last_try=True))
