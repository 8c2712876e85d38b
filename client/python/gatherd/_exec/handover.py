"""Lets a launcher's ranks take the run from it, if it has connected before it started them.

That happens if it has logged to a tracker, or made a trial step.
"""

import _thread
import contextlib
import os
import socket
from collections.abc import Callable

from .early import notes

_PATIENCE = 10


def offer(give_up: Callable[[], None]) -> None:
    """Calls `give_up`, on a thread of its own, whenever a child asks."""

    def serve(listener: socket.socket) -> None:
        listener.settimeout(None)
        with contextlib.suppress(Exception), listener:
            while True:
                with listener.accept()[0]:
                    give_up()

    with contextlib.suppress(OSError), contextlib.ExitStack() as unless_served:
        listener = unless_served.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(notes.path_of(str(os.getpid())))
        listener.listen()
        # The script may count, or join, the threads that `threading` knows.
        _thread.start_new_thread(serve, (listener,))
        unless_served.pop_all()


def ask(pid: int) -> None:
    """Returns once that process has answered."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as launcher:
        launcher.settimeout(_PATIENCE)
        launcher.connect(notes.path_of(str(pid)))
        launcher.recv(1)
