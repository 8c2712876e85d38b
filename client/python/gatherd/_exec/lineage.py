"""Tells a process that trains with no process group from the children and launchers around it."""

import contextlib
import os
import sys
from pathlib import Path

from .early import notes

_RANK_VARIABLES = (b"RANK", b"PROCID")


def is_helper(world_size: int) -> bool:
    """Children inherit the variables that make their parent a rank."""
    multiprocessing = sys.modules.get("multiprocessing")
    if notes.rank_above() or (multiprocessing and multiprocessing.parent_process()):
        return True
    with contextlib.suppress(OSError):
        parent, own = Path(f"/proc/{os.getppid()}"), Path("/proc/self")
        is_below_python = world_size > 1 and (parent / "exe").samefile(own / "exe")
        return is_below_python and _ranks_of(parent) == _ranks_of(own)
    return False


def _ranks_of(process: Path) -> set[bytes]:
    variables = (process / "environ").read_bytes().split(b"\0")
    return {one for one in variables if one.partition(b"=")[0].endswith(_RANK_VARIABLES)}


def has_launched_ranks(world_size: int) -> bool:
    """Whether a job of another size has connected in this process's time."""
    hooks = sys.modules.get("_gatherd_early.hooks")
    began = hooks.BEGAN if hooks else 0
    return any(
        note["time"] > began and note["world_size"] != world_size for note in notes.connections()
    )
