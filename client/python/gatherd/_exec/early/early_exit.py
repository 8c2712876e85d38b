"""Tells `gatherd exec` of an exception that ends this Python, which no chief may have heard of.

Only `exec` decides whether it explains anything, once it knows which ranks never connected.
"""

import contextlib
import json
import os
import signal
import time
from typing import Any

from . import notes


def tell_of(error: BaseException) -> None:
    with contextlib.suppress(Exception):
        classes = {kind.__name__ for kind in type(error).__mro__}
        if "ChildFailedError" in classes:
            _tell_of_torchruns_ranks(error)
        elif "ProcessException" in classes:
            _tell_of_spawned_rank(error)
        elif any(name.endswith(("RANK", "PROCID")) for name in os.environ):
            _tell_of_own_error(error)


def _tell_of_torchruns_ranks(error: Any) -> None:
    for rank, failure in sorted(error.failures.items(), key=lambda item: item[1].timestamp):
        # That is how torchrun stops the others.
        if failure.exitcode != -signal.SIGTERM:
            notes.write(ended=failure.pid, rank=rank, code=failure.exitcode, time=time.time())


def _tell_of_spawned_rank(error: Any) -> None:
    code = getattr(error, "exit_code", 1)
    notes.write(ended=error.error_pid, rank=error.error_index, code=code, time=time.time())


def _tell_of_own_error(error: BaseException) -> None:
    if any(note["connects"] == os.getpid() for note in notes.connections()):
        return
    from gatherd import _host, _native

    if "RANK" not in os.environ and os.environ.get("NODE_RANK") == "0":
        # Lightning's own launcher gives no other rank.
        rank, size = int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        rank, size, _ = _native.placement(None)
    goodbye = json.loads(_host.goodbye(error))
    notes.write(ended=os.getpid(), rank=rank, world_size=size, goodbye=goodbye, time=time.time())
