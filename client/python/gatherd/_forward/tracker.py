"""What `forward` needs of a tracker."""

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass
class Entry:
    """One row's values. Its `number` and all else are the same each time that it is sent."""

    number: int
    milliseconds: int
    step: int
    metrics: dict[str, Any]
    texts: dict[str, str]


@dataclass
class Run:
    """A run in the tracker."""

    identity: str
    name: str
    project: str | None
    #: When the job began, in seconds since the Unix epoch.
    started: float
    #: Where the run is that this one replaces, or "".
    replaces: str


class Tracker(Protocol):
    #: Whether it has an entry for good once `send` returns, and not only after `close`.
    keeps_at_once: bool

    def open(self, run: Run) -> tuple[str, int | None]:
        """Finds or makes the run. Returns where it is and, if it knows, the most entries it has."""

    def send(self, entries: list[Entry]) -> None: ...

    def describe(self, attempts: list[dict[str, Any]]) -> None:
        """Sends the config, the findings and the outcome."""

    def close(self, outcome: str, ended: float) -> None:
        """The outcome is an attempt's, or "replaced" if another run takes this one's place."""

    def may_pass(self, error: Exception) -> bool:
        """Whether it is worth trying again."""


def findings_of(attempts: list[dict[str, Any]]) -> list[str]:
    """Those of the newest attempt come first. Rows that the record lacks are one."""
    lines = []
    for attempt in reversed(attempts):
        texts = [f"{one['kind']}: {one['text']}" for one in attempt.get("findings", [])]
        if attempt.get("lost_rows"):
            texts.append(f"rows lost: {attempt['lost_rows']}")
        lines += [f"attempt {attempt['attempt']}, {text}" for text in texts]
    return lines
