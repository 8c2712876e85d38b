"""Follows a run, and sends it to a tracker. The same record always gives the same entries.

No tracker can remove a point. Once it has one that is no longer current, the forwarder starts
over in a new run of the tracker's, which names the one that it replaces.
"""

import os
import signal
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import Error
from .._native import RunReader, ValueFeed
from .._reading.attempts import attempts_of
from .._reading.extras import needing
from .._reading.files import run_directory, run_name
from .._reading.terminal import Progress, say
from .bookmark import Bookmark, lock_for
from .machines import MachineFigures
from .patience import Result, patiently
from .sent_points import SentPoints
from .tracker import Entry, Run, Tracker

_VALUES_IN_A_BATCH = 1000
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_DESCRIPTIONS = 5
# How long each new run lasts at least, so that a job that keeps going back makes few of them.
_SECONDS_BEFORE_REPLACING = (0, 0, 0, 60, 300, 900, 3600)


def forward(options: Namespace) -> None:
    tracker = _tracker_named(options.to)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    dir = _awaited(options.dir) if options.wait else run_directory(options.dir)
    RunReader(os.fsencode(dir), False)  # Raises unless it is a run.
    path = options.state or dir / f"forward-{options.to}.json"
    with lock_for(path):
        bookmark = Bookmark() if options.fresh else Bookmark.read(path)
        bookmark.project = options.project or bookmark.project
        waits = iter(_SECONDS_BEFORE_REPLACING)
        while True:
            forwarder = _Forwarder(dir, options.to, tracker, bookmark, path)
            wait = next(waits, _SECONDS_BEFORE_REPLACING[-1])
            if forwarder.run(options.name or run_name(dir), not options.no_follow, wait):
                break
            say("note", f"values that {options.to} has were replaced, so a new run takes over")
            bookmark = Bookmark(project=bookmark.project, replaces=bookmark.place)
    say(
        "note",
        f'{options.to} is up to date with "{dir}"' if bookmark.sent else f'"{dir}" has no rows yet',
    )


def _awaited(given: Path) -> Path:
    def has_begun() -> bool:
        return (run_directory(given) / "metrics.jsonl").exists()

    if not has_begun():
        say("note", f'waiting for a run in "{given}"')
    while not has_begun():
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return run_directory(given)


def _tracker_named(name: str) -> Tracker:
    with needing(f"forward --to {name}", name):
        if name == "wandb":
            from .to_wandb import WandbTracker

            return WandbTracker()
        from .to_mlflow import MlflowTracker

        return MlflowTracker()


def _entries(feed: ValueFeed, sent: SentPoints, machines: MachineFigures) -> Iterator[Entry | None]:
    """None says that there is no more for now."""
    number = 0
    while not feed.finished:
        if (item := feed.next()) is None:
            yield None
            continue
        seconds, step, prefix, metrics, texts, displaces, revises = item
        values = {prefix + key: value for key, value in metrics.items() if value is not None}
        values |= {prefix + key: str(text) for key, text in texts.items()}
        values = sent.add(prefix, step, values, displaces, revises)
        milliseconds = int(min(seconds, 1e11) * 1000)
        values = machines.newest_until(milliseconds) | values
        yield Entry(
            number,
            milliseconds,
            step,
            {key: value for key, value in values.items() if not isinstance(value, str)},
            {key: value for key, value in values.items() if isinstance(value, str)},
        )
        number += 1


def _signature(entry: Entry) -> str:
    return f"{entry.milliseconds} {entry.step}"


def _start_of(dir: Path) -> float:
    first_row = RunReader(os.fsencode(dir), False).next() or {}
    times = [attempt.get("started") for attempt in attempts_of(dir)] + [first_row.get("time")]
    return min([time.time(), *(when for when in times if isinstance(when, (int, float)))])


class _Forwarder:
    """Fills one run of the tracker's."""

    def __init__(
        self, dir: Path, to: str, tracker: Tracker, bookmark: Bookmark, path: Path
    ) -> None:
        self._dir, self._to, self._tracker = dir, to, tracker
        self._bookmark, self._path = bookmark, path
        self._described: list[dict[str, Any]] = []
        self._next_description = 0.0
        self._started = self._latest = _start_of(dir)

    def run(self, name: str, follows: bool, least_seconds: float) -> bool:
        """False if the run must be replaced: after `least_seconds`, or else at the end."""
        bookmark = self._bookmark
        feed = ValueFeed(os.fsencode(self._dir), follows, bookmark.joined_lines)
        if bookmark.joined_lines < 0:
            bookmark.joined_lines = feed.joined_lines
        bookmark.write(self._path)
        run = Run(bookmark.identity, name, bookmark.project, self._started, bookmark.replaces)
        place, held = self._patiently(self._tracker.open, run)
        if place != bookmark.place:
            bookmark.place, bookmark.sent = place, 0
            bookmark.write(self._path)
        try:
            say("note", f'forwarding "{self._dir}" to {self._to}: {place}')
            first = bookmark.sent if held is None else min(held, bookmark.sent)
            if not self._send(feed, first, time.monotonic() + least_seconds):
                self._patiently(self._tracker.close, "replaced", self._latest)
                return False
            self._describe()
        except KeyboardInterrupt:
            with suppress(Exception):
                self._tracker.close("running", self._latest)
                bookmark.write(self._path)
            raise
        last = self._described[-1] if self._described else {"outcome": "completed"}
        self._patiently(self._tracker.close, last["outcome"], last.get("ended") or self._latest)
        bookmark.write(self._path)
        return True

    def _send(self, feed: ValueFeed, first: int, replaceable_from: float) -> bool:
        """Whether all that the tracker has is current."""
        known, last = self._bookmark.sent, self._bookmark.last
        sent = SentPoints()
        batch: list[Entry] = []
        values = read = 0
        with Progress() as progress:
            for entry in _entries(feed, sent, MachineFigures(self._dir)):
                if sent.is_outdated and time.monotonic() >= replaceable_from:
                    return False
                if entry is not None:
                    read += 1
                    progress.show(f"{self._dir}: row {read}")
                    self._latest = max(self._latest, entry.milliseconds / 1000)
                    if read == known and _signature(entry) != last:
                        raise self._edited()
                    if entry.number >= first:
                        batch.append(entry)
                        values += 1 + len(entry.metrics)
                elif read < known:
                    raise self._edited()
                if entry is None or values >= _VALUES_IN_A_BATCH:
                    self._hand_over(batch)
                    batch, values = [], 0
                if entry is None and not feed.finished:
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
            self._hand_over(batch)
        return not sent.is_outdated

    def _edited(self) -> Error:
        return Error(
            f'the rows of "{self._dir}" are no longer those that were sent; '
            "--fresh sends the run again, as a new one"
        )

    def _hand_over(self, batch: list[Entry]) -> None:
        if time.monotonic() >= self._next_description:
            self._describe()
        if not batch:
            return
        self._patiently(self._tracker.send, batch)
        self._bookmark.last, self._bookmark.sent = _signature(batch[-1]), batch[-1].number + 1
        if self._tracker.keeps_at_once:
            self._bookmark.write(self._path)

    def _describe(self) -> None:
        self._next_description = time.monotonic() + _SECONDS_BETWEEN_DESCRIPTIONS
        attempts = [attempt | {"ranks": None} for attempt in attempts_of(self._dir)]
        if attempts and attempts != self._described:
            self._patiently(self._tracker.describe, attempts)
            self._described = attempts

    def _patiently(self, call: Callable[..., Result], *arguments: Any) -> Result:
        return patiently(self._to, self._tracker.may_pass, call, *arguments)
