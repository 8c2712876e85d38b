"""One run, and the answers that the page gets about it."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .. import _native
from .._cache.cache import Cache, stamp_of
from .._cache.snapshot import Snapshot
from .._errors import Error
from .._reading.attempts import attempts_of, config_of, flattened
from .._reading.summary import account_of, cause_in, goodput_in
from . import heatmaps, samples, story
from .curves import Window, curves_of
from .machines import Machines
from .thinning import for_json

T = TypeVar("T")

_STATUS_FILES = ("run.json", "chief.json", "endings", "incidents")


class ViewedRun:
    """`read_rows` and `read_status` keep it fresh, each on one thread at a time. They are apart, so
    that neither a long record nor a chief that does not answer holds up the other."""

    def __init__(self, name: str, dir: Path, progress: Callable[[float], object]) -> None:
        def note(done: float) -> None:
            self._done = done
            progress(done)

        self.name, self._dir = name, dir
        self._cache, self._machines = Cache(dir, note), Machines(dir)
        self._done = 0.0
        self._snapshot: Snapshot | None = None
        self.problem: str | None = None
        self._status: dict[str, Any] = {}
        self._attempts: list[dict[str, Any]] = []
        self._stamps: list[Any] = []
        self._account: dict[str, Any] | None = None
        self._account_stamps: list[Any] = []
        self._next_account = 0.0

    def read_rows(self) -> None:
        try:
            self._snapshot, self.problem = self._cache.read(lambda snapshot: snapshot), None
        except (Error, OSError) as error:
            self._snapshot, self.problem = None, str(error)

    def read_status(self) -> None:
        stamps = [stamp_of(self._dir / name) for name in _STATUS_FILES]
        if stamps != self._stamps or None in stamps or self._status.get("outcome") == "running":
            try:
                self._status, self._attempts = (
                    _native.status_of(os.fsencode(self._dir)),
                    attempts_of(self._dir),
                )
            except Error as error:
                self._status = {"healthy": False, "diagnosis": [str(error)]}
            self._stamps = stamps

    def read_account(self) -> None:
        """It takes all of `time.jsonl`, so a long run's is made less often."""
        start, snapshot = time.monotonic(), self._snapshot
        stamps = [stamp_of(self._dir / name) for name in ("run.json", "time.jsonl")]
        if snapshot and start >= self._next_account:
            if None in stamps or [*stamps, snapshot.history] != self._account_stamps:
                self._account = account_of(self._dir, self._cache, snapshot)
                self._next_account = start + 10 * (time.monotonic() - start)
            self._account_stamps = [*stamps, snapshot.history]

    def summary(self) -> dict[str, Any]:
        snapshot, status = self._snapshot or Snapshot(), self._status
        problem = self.problem or (cause_in(status) if status else None)
        return {
            "name": self.name,
            "read": None if self._snapshot or self.problem else round(self._done, 2),
            "outcome": status.get("outcome"),
            "healthy": not problem if status or problem else None,
            "cause": problem,
            "ranks": status.get("world_size", 0),
            "attempts": len(self._attempts),
            "seconds": (self._account or {}).get("seconds"),
            "goodput": goodput_in(self._account),
            "step": snapshot.stints[-1].last_step if snapshot.stints else None,
            "latest": {name: for_json(value) for name, value in snapshot.latest.items()},
            "config": flattened(config_of(self._attempts)),
            "columns": len(snapshot.columns),
            "revision": snapshot.revision,
            # So that the page asks again for what is not in here, such as stacks.
            "stamps": str(self._stamps),
        }

    def story(self) -> dict[str, Any]:
        status, attempts = self._status, self._attempts
        findings = status.get("findings", [])
        texts = {finding["text"] for finding in findings}
        is_troubled = not status.get("healthy", True) and status.get("attempt") is not None

        def told(snapshot: Snapshot) -> dict[str, Any]:
            redone, origin = self._cache.redone_work(snapshot), self._origin(snapshot)
            remarks = [text for text in status.get("diagnosis", []) if text not in texts]
            if count := snapshot.facts["unreadable_lines"]:
                remarks.append(f"{count} of the lines of metrics.jsonl cannot be read as rows")
            return {
                "remarks": remarks,
                "attempts": story.attempts_told(attempts, snapshot, redone, origin),
                "events": story.events_of(attempts, snapshot),
                "lifelines": story.lifelines_of(attempts, origin),
            }

        return self._read(told, {"remarks": [], "attempts": [], "events": [], "lifelines": []}) | {
            "findings": findings,
            "stacks": _native.saved_stacks(os.fsencode(self._dir), status["attempt"])
            if is_troubled
            else [],
            "account": self._account,
        }

    def keys(self) -> dict[str, list[str]]:
        snapshot = self._snapshot or Snapshot()
        return {
            "headlines": snapshot.headlines,
            "curves": list(snapshot.curves),
            "arrays": list(samples.arrays_in(snapshot)),
            "texts": list(samples.texts_in(snapshot)),
            "layers": list(heatmaps.layer_groups(snapshot)),
        }

    def curves(self, names: list[str], window: Window) -> dict[str, Any]:
        return self._read(lambda now: curves_of(now, names, window, self._origin(now)), {})

    def array(self, name: str, most_steps: int = 8) -> list[Any]:
        return self._read(
            lambda now: samples.array_samples(now, samples.arrays_in(now)[name], most_steps), []
        )

    def text(self, name: str, most_letters: int = 100_000) -> list[Any]:
        return self._read(
            lambda now: samples.text_changes(now, samples.texts_in(now)[name], most_letters), []
        )

    def layers(self, name: str, most_cells: int = 100_000) -> dict[str, Any] | None:
        return self._read(
            lambda now: heatmaps.layer_map(now, heatmaps.layer_groups(now)[name], most_cells), None
        )

    def machines(self) -> dict[str, Any]:
        """The maps of ranks and hosts against time."""
        size = max((attempt.get("world_size", 0) for attempt in self._attempts), default=0)

        def maps(snapshot: Snapshot) -> dict[str, Any]:
            origin = self._origin(snapshot)
            sources = heatmaps.rank_sources(snapshot) if size > 1 else {}
            has_rows = {extent.series for extent in snapshot.extents()}
            return {
                name: heatmaps.rank_map(snapshot, track, size, origin)
                for name, track in sources.items()
                if track.series in has_rows
            } | self._machines.maps(origin)

        return self._read(maps, {})

    def has_several_ranks(self) -> bool:
        return bool(self._status.get("world_size") != 1)

    def _read(self, reader: Callable[[Snapshot], T], otherwise: T) -> T:
        return self._cache.read(reader, refresh=False) if self._snapshot else otherwise

    def _origin(self, snapshot: Snapshot) -> float:
        starts = [attempt["started"] for attempt in self._attempts if attempt.get("started")]
        return float(
            min([*starts, *(extent.first_time for extent in snapshot.extents())], default=0)
        )
