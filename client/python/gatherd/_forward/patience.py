"""Calls a tracker until it answers, and says so while it does not."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from .._errors import Error
from .._reading.terminal import say
from .._secrets import redacted

Result = TypeVar("Result")

_SECONDS_TO_FIRST_WARNING = 8
_LONGEST_PAUSE = 60


def patiently(
    name: str, may_pass: Callable[[Exception], bool], call: Callable[..., Result], *arguments: Any
) -> Result:
    pause = 1
    while True:
        try:
            with _warning_of_silence(name):
                return call(*arguments)
        except Exception as error:
            why = redacted(f"{type(error).__name__}: {error}")[:500]
            if not may_pass(error):
                raise Error(f"{name} has refused: {why}") from error
            say("warning", f"{name} fails, and is tried again in {pause} s: {why}")
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


@contextmanager
def _warning_of_silence(name: str) -> Iterator[None]:
    """A tracker's client may wait for minutes, or try again by itself."""
    has_answered = threading.Event()

    def warn() -> None:
        waited, pause = 0, _SECONDS_TO_FIRST_WARNING
        while not has_answered.wait(pause):
            waited, pause = waited + pause, _LONGEST_PAUSE
            say("warning", f"{name} has not answered for {waited} s; still waiting")

    threading.Thread(target=warn, daemon=True).start()
    try:
        yield
    finally:
        has_answered.set()
