import shutil
import sys
import time
from types import TracebackType

from .._secrets import redacted


def printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def say(level: str, text: object) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{clear}gatherd: {level}: {printable(redacted(str(text)))}", file=sys.stderr, flush=True)


class Progress:
    """One line that is written over. Only a terminal gets it, once the work has taken a moment."""

    def __init__(self) -> None:
        self._next = time.monotonic() + 0.5
        self._is_shown = False

    def show(self, text: str) -> None:
        if time.monotonic() < self._next or not (sys.stderr and sys.stderr.isatty()):
            return
        self._next, self._is_shown = time.monotonic() + 0.2, True
        line = printable(text)[-(shutil.get_terminal_size().columns - 1) :]
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
