"""Tells `gatherd exec`, and the other processes below it, what has happened in this one.

Each note is a line of JSON in a file of `exec`'s, with the members of one of these rows:

python                             a Python has started, with this WORLD_SIZE or 0
lacks_gatherd                      the path of a Python that cannot have the hooks
explained                          a process has said why it runs without gatherd
connects, rank, world_size, time   the process with that pid has begun to connect
dir                                it has joined that run
unused_dir                         it has left that run for the script's own
ended, time, code or goodbye       the process with that pid has ended; perhaps rank and world_size
"""

import contextlib
import json
import os
from typing import Any

#: A rank sets it for its children: its pid, and its world size if it has no process group.
RANK_VARIABLE = "GATHERD_EXEC_RANK"


def path_of(name: str) -> str:
    """In `exec`'s private directory."""
    return os.path.join(os.environ.get("GATHERD_EXEC") or os.devnull, name)


def write(**members: Any) -> None:
    with contextlib.suppress(OSError, UnicodeError), open(path_of("notes"), "ab") as notes:
        notes.write(json.dumps(members, ensure_ascii=False).encode() + b"\n")


def connections() -> list[dict[str, Any]]:
    with contextlib.suppress(OSError, ValueError), open(path_of("notes"), "rb") as notes:
        return [json.loads(line) for line in notes if line.startswith(b'{"connects"')]
    return []


def rank_above() -> tuple[int, int | None] | None:
    """What `RANK_VARIABLE` says, if another process has set it."""
    pid, _, size = os.environ.get(RANK_VARIABLE, "").partition(" ")
    return (int(pid), int(size) if size else None) if pid and int(pid) != os.getpid() else None


def explain(text: str) -> None:
    """One line on standard error, whatever the script has made of `sys.stderr`."""
    write(explained=True)
    with contextlib.suppress(OSError):
        os.write(2, f"gatherd: {ascii(text)[1:-1][:1000]}\n".encode())
