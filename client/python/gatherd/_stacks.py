"""Where this process is, or was when it failed. Imported only when that is asked."""

import os
import sys
import threading
import traceback
from types import FrameType, TracebackType

from ._errors import PACKAGE_DIRECTORY
from ._secrets import redacted

_MOST_FRAMES = 40
_LONGEST_LINE = 160
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, PACKAGE_DIRECTORY, "<frozen")


def describe(connecting_thread: int) -> bytes:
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
    return "\n".join(lines).encode(errors="backslashreplace")


def _short_name(path: str) -> str:
    """From where it was imported, which may differ between hosts."""
    names = [path.removeprefix(f"{root}/") for root in sys.path if root]
    return min([path, *names], key=len)[-_LONGEST_LINE:]


def _innermost_own(stack: list[traceback.FrameSummary]) -> traceback.FrameSummary:
    """The last frame of the user's own code, or else the last of all."""
    for entry in reversed(stack):
        if not entry.filename.startswith(_LIBRARIES) and "-packages/" not in entry.filename:
            return entry
    return stack[-1]


def place_of(trace: TracebackType | None) -> str:
    """Such as "in load_batch at data.py:88"."""
    if trace is None:
        return ""
    entry = _innermost_own(traceback.extract_tb(trace))
    return f"in {entry.name} at {_short_name(entry.filename)}:{entry.lineno}"


def _lines_of(frame: FrameType) -> list[str]:
    lines = []
    stack = traceback.extract_stack(frame, _MOST_FRAMES)
    own = _innermost_own(stack)
    for entry in stack:
        mark = ">" if entry is own else " "
        place = f"{mark} {_short_name(entry.filename)}:{entry.lineno} in {entry.name}"
        lines.append(place)
        if entry.line:
            # It takes the place above it for a line to be read as code.
            code = redacted(f"{place}\n    {entry.line.splitlines()[0]}").rpartition("\n")[2]
            lines.append(f"    {code.lstrip()[:_LONGEST_LINE]}")
    return lines
