"""Where this process is, or was when it failed. Imported only when that is asked."""

import os
import sys
import threading
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from . import _native
from ._secrets import as_utf8, redacted

_MOST_FRAMES = 40
_LONGEST_LINE = 160
_LOADERS = ("/torch/utils/data/dataloader.py", "/stateful_dataloader.py")


def stacks_text(connecting_thread: int) -> str:
    """Has nothing that differs between ranks at the same place, such as a thread's id."""
    frames = sys._current_frames()
    names = {
        thread.ident: thread.name
        for thread in threading.enumerate()
        if not thread.daemon or thread.ident == connecting_thread
    }
    names.setdefault(connecting_thread, "the thread that connected")
    stacks = [
        (ident != connecting_thread, names[ident], _lines_of(frame))
        for ident, frame in frames.items()
        if ident in names and ident != threading.get_ident()
    ]
    lines = [line for _, name, stack in sorted(stacks) for line in (f"{name}:", *stack)]
    return as_utf8("\n".join(lines))


def _short_name(path: str) -> str:
    """From where it was imported, which may differ between hosts."""
    names = [path.removeprefix(f"{root}/") for root in sys.path if root]
    return min([path, *names], key=len)[-_LONGEST_LINE:]


def _is_own(path: str) -> bool:
    return _native.is_own_code(os.fsencode(path))


def frames_of(thread: int) -> list[tuple[FrameType, int]]:
    """With their lines, the outermost first."""
    frame = sys._current_frames().get(thread)
    return list(traceback.walk_stack(frame))[::-1] if frame else []


def activity_of(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, _ in frames:
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if path.endswith(_LOADERS) and function == "__next__":
            return "loader"
        if path.endswith("/distributed_c10d.py") and function == "init_process_group":
            return "rendezvous"
        if path.endswith("/distributed_c10d.py") and function == "new_group":
            return "new_group"
    return "other"


def code_place(frames: list[tuple[FrameType, int]]) -> dict[str, Any]:
    """The wire's `place`: the last frame of the user's own code, or else the last of all."""
    if not frames:
        return {}
    own = (entry for entry in reversed(frames) if _is_own(entry[0].f_code.co_filename))
    frame, line = next(own, frames[-1])
    is_initialized = getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)
    return {
        "function": as_utf8(frame.f_code.co_name),
        "file": as_utf8(_short_name(frame.f_code.co_filename)),
        "line": max(line or 0, 0),
        "activity": activity_of(frames),
        "has_process_group": is_initialized(),
    }


def _lines_of(frame: FrameType) -> list[str]:
    lines = []
    stack = traceback.extract_stack(frame, _MOST_FRAMES)
    own = next((entry for entry in reversed(stack) if _is_own(entry.filename)), stack[-1])
    for entry in stack:
        mark = ">" if entry is own else " "
        place = f"{mark} {_short_name(entry.filename)}:{entry.lineno} in {entry.name}"
        lines.append(place)
        if entry.line:
            # It takes the place above it for a line to be read as code.
            code = redacted(f"{place}\n    {entry.line.splitlines()[0]}").rpartition("\n")[2]
            lines.append(f"    {code.lstrip()[:_LONGEST_LINE]}")
    return lines
