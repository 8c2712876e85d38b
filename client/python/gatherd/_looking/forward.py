"""Follows a run, and sends it to a tracker. The same record always gives the same entries."""

import os
import signal
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .._errors import Error
from .._native import RunReader, ValueFeed
from .attempts import attempts_of
from .bookmark import Bookmark, lock_for
from .extras import needing
from .terminal import Progress, say
from .tracker import Entry, Tracker

Result = TypeVar("Result")

_VALUES_IN_A_BATCH = 1000
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_DESCRIPTIONS = 5


def forward(options: Namespace) -> None:
    tracker = _tracker_named(options.to)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.wait and not (options.dir / "metrics.jsonl").exists():
        say("note", f'waiting for a run in "{options.dir}"')
        while not (options.dir / "metrics.jsonl").exists():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    RunReader(os.fsencode(options.dir), False)  # Raises unless it is a run.
    path = options.state or options.dir / f"forward-{options.to}.json"
    with lock_for(path):
        bookmark = Bookmark() if options.fresh else Bookmark.read(path)
        bookmark.project = options.project or bookmark.project
        forwarder = _Forwarder(options.dir, options.to, tracker, bookmark, path)
        forwarder.run(options.name or options.dir.resolve().name, not options.no_follow)


def _tracker_named(name: str) -> Tracker:
    with needing(f"forward --to {name}", name):
        if name == "wandb":
            from .to_wandb import WandbTracker

            return WandbTracker()
        from .to_mlflow import MlflowTracker

        return MlflowTracker()


def _entries(feed: ValueFeed) -> Iterator[Entry | None]:
    """None says that there is no more for now."""
    number = latest = 0
    while not feed.finished:
        if (item := feed.next()) is None:
            yield None
            continue
        seconds, step, prefix, metrics, texts, displaces = item
        # Of two values at one step, trackers take the later one for the newer.
        milliseconds = max(int(min(seconds, 1e11) * 1000), latest + 1 if displaces else 0)
        latest = max(latest, milliseconds)
        metrics = {prefix + key: value for key, value in metrics.items()}
        texts = {prefix + key: str(text) for key, text in texts.items()}
        yield Entry(number, milliseconds, step, metrics, texts)
        number += 1


def _signature(entry: Entry) -> str:
    return f"{entry.milliseconds} {entry.step}"


class _Forwarder:
    def __init__(
        self, dir: Path, to: str, tracker: Tracker, bookmark: Bookmark, path: Path
    ) -> None:
        self._dir, self._to, self._tracker = dir, to, tracker
        self._bookmark, self._path = bookmark, path
        self._described: list[dict[str, Any]] = []
        self._next_description = 0.0

    def run(self, name: str, follows: bool) -> None:
        bookmark = self._bookmark
        feed = ValueFeed(os.fsencode(self._dir), follows, bookmark.joined_lines)
        if bookmark.joined_lines < 0:
            bookmark.joined_lines = feed.joined_lines
        bookmark.write(self._path)
        place, held = self._patiently(self._tracker.open, bookmark.identity, name, bookmark.project)
        if place != bookmark.place:
            bookmark.place, bookmark.sent = place, 0
            bookmark.write(self._path)
        try:
            say("note", f'forwarding "{self._dir}" to {self._to}: {place}')
            self._send(feed, bookmark.sent if held is None else held)
            self._describe()
        except KeyboardInterrupt:
            with suppress(Exception):
                self._tracker.close("running")
                bookmark.write(self._path)
            raise
        outcome = self._described[-1]["outcome"] if self._described else "completed"
        self._patiently(self._tracker.close, outcome)
        bookmark.write(self._path)
        say(
            "note",
            f'{self._to} is up to date with "{self._dir}"'
            if bookmark.sent
            else f'"{self._dir}" has no rows yet',
        )

    def _send(self, feed: ValueFeed, first: int) -> None:
        known, last = self._bookmark.sent, self._bookmark.last
        batch: list[Entry] = []
        values = read = 0
        with Progress() as progress:
            for entry in _entries(feed):
                if entry is not None:
                    read += 1
                    progress.show(f"{self._dir}: row {read}")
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
        pause = 1
        while True:
            try:
                return call(*arguments)
            except Exception as error:
                why = f"{type(error).__name__}: {error}"[:500]
                if not self._tracker.may_pass(error):
                    raise Error(f"{self._to} has refused: {why}") from error
                say("warning", f"{self._to} fails, and is tried again in {pause} s: {why}")
            time.sleep(pause)
            pause = min(2 * pause, 60)
