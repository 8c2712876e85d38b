"""What `gatherd status --stacks` shows of this process. Imported only when it asks."""

import sys
import threading
import traceback
from types import FrameType

_MOST_FRAMES = 40
_LONGEST_LINE = 160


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


def _lines_of(frame: FrameType) -> list[str]:
    lines = []
    for entry in traceback.extract_stack(frame, _MOST_FRAMES):
        lines.append(f"  {_short_name(entry.filename)}:{entry.lineno} in {entry.name}")
        if entry.line:
            lines.append(f"    {entry.line.splitlines()[0][:_LONGEST_LINE]}")
    return lines
