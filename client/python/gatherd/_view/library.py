"""The runs that a server shows. It looks at them only while a page asks."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import InvalidArgument
from .._reading.finding_runs import runs_below
from .curves import Window
from .viewed_run import ViewedRun

MOST_RUNS = 2000


class Stopped(Exception):
    """Ends the reading of a long record."""


@dataclass
class _Entry:
    run: ViewedRun
    summary: dict[str, Any] = field(default_factory=dict)
    # The library's version when the summary last changed.
    version: int = 0
    changed: float = field(default_factory=time.monotonic)
    checked: float = 0
    tasks: dict[str, Future[None]] = field(default_factory=dict)


class Library:
    """A page names a run by its number here, so no request holds a path."""

    def __init__(self, dirs: list[Path]) -> None:
        self._dirs = dirs
        self._entries: list[_Entry] = []
        self._known: set[Path] = set()
        self._version = 0
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._row_readers, self._status_readers = ThreadPoolExecutor(3), ThreadPoolExecutor(8)
        self._next_search = 0.0
        self._search()

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        self._stopped.set()
        for readers in (self._row_readers, self._status_readers):
            readers.shutdown(wait=False, cancel_futures=True)

    def answer(self, kind: str, query: dict[str, Any]) -> Any:
        """Raises `LookupError`, `TypeError` or `ValueError` for a question that makes no sense."""
        if kind == "runs":
            return self._changes(int(query["since"]))
        runs = {number: self._entries[number].run for number in map(int, query["runs"])}
        ask: dict[str, Callable[[ViewedRun], Any]] = {
            "story": ViewedRun.story,
            "machines": ViewedRun.machines,
            "curves": lambda run: run.curves(query["names"], _window_of(query, run, len(runs))),
            "array": lambda run: run.array(query["name"]),
            "text": lambda run: run.text(query["name"]),
            "layers": lambda run: run.layers(query["name"]),
        }
        if kind != "keys":
            return {number: ask[kind](run) for number, run in runs.items()}
        union: dict[str, dict[str, None]] = {}
        for run in runs.values():
            for sort, names in run.keys().items():
                union.setdefault(sort, {}).update(dict.fromkeys(names))
        return {sort: list(names) for sort, names in union.items()}

    def _changes(self, since: int) -> dict[str, Any]:
        with self._lock:
            with suppress(InvalidArgument):
                self._search()
            begun = [task for entry in self._entries for task in self._begin_reading(entry)]
            wait(begun, timeout=1)
            self._version += 1
            for entry in self._entries:
                if entry.tasks:
                    self._note_summary(entry)
            changed = {n: e.summary for n, e in enumerate(self._entries) if e.version > since}
            return {"version": self._version, "changed": changed}

    def _search(self) -> None:
        if (start := time.monotonic()) < self._next_search:
            return
        self._next_search = start + 10
        found = runs_below(self._dirs)
        self._next_search = start + max(1, 50 * (time.monotonic() - start))
        if len(found) > MOST_RUNS:
            raise InvalidArgument(f"a page takes at most {MOST_RUNS:,} runs, not {len(found):,}")
        for name, dir in found.items():
            if dir not in self._known:
                self._known.add(dir)
                self._entries.append(_Entry(ViewedRun(name, dir, self._stop_if_closed)))

    def _begin_reading(self, entry: _Entry) -> list[Future[None]]:
        """Among many runs, one that has long been still is looked at less often."""
        now = time.monotonic()
        if now - entry.checked < min(len(self._entries) / 40, (now - entry.changed) / 20):
            return []
        entry.checked, run = now, entry.run

        def read_rows() -> None:
            run.read_rows()
            run.read_account()

        begun = {
            name: readers.submit(work)
            for name, readers, work in (
                ("status", self._status_readers, run.read_status),
                ("rows", self._row_readers, read_rows),
            )
            if name not in entry.tasks
        }
        entry.tasks |= begun
        return list(begun.values())

    def _note_summary(self, entry: _Entry) -> None:
        for name in [name for name, task in entry.tasks.items() if task.done()]:
            entry.tasks.pop(name).result()
        if (summary := entry.run.summary()) != entry.summary:
            entry.summary, entry.version, entry.changed = summary, self._version, time.monotonic()

    def _stop_if_closed(self, done: float) -> None:
        if self._stopped.is_set():
            raise Stopped


def _window_of(query: dict[str, Any], run: ViewedRun, runs: int) -> Window:
    """A curve gets two points for each pixel, and many curves in one chart get fewer."""
    most = min(2 * int(query["width"]), 8000, max(200, 10_000 // runs))
    window = Window(
        str(query["x"]), most_points=most, with_bands=runs == 1 and run.has_several_ranks()
    )
    if query["zoom"]:
        window.low, window.high = map(float, query["zoom"])
    return window
