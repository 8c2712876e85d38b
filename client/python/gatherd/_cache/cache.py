"""Keeps a run's cache from being stale, and lets readers share it with no waiting."""

import fcntl
import json
import os
import re
import shutil
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from .. import _native
from .._errors import Error
from .parts import Damaged
from .snapshot import Snapshot, unpacked, write_packed
from .updating import advanced

T = TypeVar("T")

# A file can change twice within one tick of its file system's clock.
_COARSEST_TICK_SECONDS = 2
# A job needs the last of its disk more than a reader does.
_SPARE_BYTES = 256 << 20
_OWN_FILE = re.compile(r"([0-9a-f]{16})\.(\w+\.parquet|timeline|redone)")
# Each update holds a part in memory.
_UPDATES = threading.Semaphore(2)


def stamp_of(path: Path) -> list[int] | None:
    """Changes whenever the file does. It is None for a file that has changed only just now."""
    try:
        # Only opening it makes NFS ask its server.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return []
    status = os.fstat(descriptor)
    os.close(descriptor)
    if abs(time.time() - status.st_ctime) < _COARSEST_TICK_SECONDS:
        return None
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


class Cache:
    """It lies in the run's folder `cache`. Where that cannot be written, or another reader is
    writing it, what is new goes into a temporary folder instead."""

    def __init__(self, dir: Path, progress: Callable[[float], object] = lambda done: None) -> None:
        self._dir, self._shared, self._progress = dir, dir / "cache", progress
        self._may_share = not self._shared.is_symlink()
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._next_check = 0.0

    def read(self, reader: Callable[[Snapshot], T], *, refresh: bool = True) -> T:
        """The reader is called again if a file has gone or is damaged."""
        snapshot = None if refresh else self._snapshot
        for remedy in (None, "load again", "make again", "make apart"):
            with suppress(Damaged):
                return reader(snapshot if snapshot and not remedy else self._refreshed(remedy))
        raise Error(f'"{self._dir}" keeps changing while it is read')

    def redone_work(self, snapshot: Snapshot) -> list[Any]:
        """It takes all of the record to find, so it is kept until the job goes back again."""
        if not snapshot.facts["rewinds"]:
            return []
        path = snapshot.folder / f"{snapshot.history}.redone"
        with suppress(Damaged):
            return list(json.loads(unpacked(path)))
        work = _native.redone_work(os.fsencode(self._dir))
        with suppress(OSError):
            path.unlink(missing_ok=True)
            write_packed(path, json.dumps(work).encode())
        return work

    def _refreshed(self, remedy: str | None) -> Snapshot:
        with self._lock:
            stamps = [stamp_of(self._dir / name) for name in ("metrics.jsonl", "run.json")]
            if remedy or not self._snapshot:
                self._snapshot = Snapshot.load(self._shared) if self._may_share else Snapshot()
            if remedy in ("make again", "make apart"):
                self._snapshot = Snapshot()
            known = [self._snapshot.record_stamp, self._snapshot.run_stamp]
            if stamps != known or None in stamps:
                _native.RunReader(os.fsencode(self._dir), False)  # Raises unless it is a run.
                with _UPDATES:
                    self._snapshot = self._shared_or_apart(self._snapshot, remedy, *stamps)
            return self._snapshot

    def _shared_or_apart(self, known: Snapshot, remedy: str | None, *stamps: Any) -> Snapshot:
        if remedy != "make apart":
            with self._shared_folder(known) as folder:
                if folder:
                    newest = Snapshot() if remedy == "make again" else Snapshot.load(folder)
                    # Ours has its parts' tables of columns at hand.
                    is_ours = known.folder == folder and newest.revision == known.revision
                    with suppress(OSError):
                        return self._updated(known if is_ours else newest, folder, *stamps)
                    self._may_share = False
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="gatherd-")
        try:
            return self._updated(known, Path(self._temporary.name), *stamps)
        except OSError as error:
            raise Error(
                f'cannot read "{self._dir}" by way of a cache in TMPDIR: {error}'
            ) from error

    @contextmanager
    def _shared_folder(self, known: Snapshot) -> Iterator[Path | None]:
        with ExitStack() as stack:
            folder = None
            with suppress(OSError):
                record = (self._dir / "metrics.jsonl").stat()
                needed = record.st_size - known.checked_bytes + _SPARE_BYTES
                if self._may_share and shutil.disk_usage(self._dir).free > needed:
                    # Only those who may read the record get into it.
                    self._shared.mkdir(
                        0o700 | (record.st_mode & 0o66) | (record.st_mode & 0o44) >> 2,
                        exist_ok=True,
                    )
                    lock = os.open(
                        self._shared / "lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666
                    )
                    stack.callback(os.close, lock)
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    folder = self._shared
            yield folder

    def _updated(self, old: Snapshot, folder: Path, record_stamp: Any, run_stamp: Any) -> Snapshot:
        """Saves after each part, so that a reader that is interrupted has not worked in vain."""
        snapshot, is_sure = old, True
        if record_stamp is None or record_stamp != old.record_stamp:
            snapshot, is_sure = self._checked(old)
        saved = old
        try:
            while True:
                snapshot = advanced(self._dir, snapshot, folder)
                if snapshot.revision != saved.revision:
                    snapshot.latest = snapshot.find_latest()
                is_whole = snapshot.facts["is_at_end"]
                snapshot.record_stamp = record_stamp if is_whole and is_sure else None
                snapshot.run_stamp = run_stamp
                if folder == self._shared and snapshot != saved:
                    snapshot.save()
                saved = snapshot
                if is_whole:
                    return snapshot
                self._progress(snapshot.facts["offset"] / snapshot.checked_bytes)
        finally:
            _remove_all_but(saved.names(), folder)

    def _checked(self, old: Snapshot) -> tuple[Snapshot, bool]:
        """Compares a checksum of what was read before, since an edit need not change the size.

        One that follows a growing record spends a twentieth of its time on that. The flag tells
        whether it was done.
        """
        start = time.monotonic()
        with (self._dir / "metrics.jsonl").open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            is_due = size <= old.checked_bytes or start >= self._next_check
            if is_due:
                if (
                    size < old.checked_bytes
                    or _checksum(file, 0, old.checked_bytes) != old.checksum
                ):
                    old = Snapshot()
                self._next_check = start + 20 * (time.monotonic() - start)
            checksum = _checksum(file, old.checked_bytes, size, old.checksum)
        return replace(old, checked_bytes=size, checksum=checksum), is_due


def _checksum(file: Any, start: int, end: int, checksum: int = 0) -> int:
    block = memoryview(bytearray(1 << 18))
    file.seek(start)
    while start < end and (size := file.readinto(block[: end - start])):
        start, checksum = start + size, zlib.crc32(block[:size], checksum)
    return checksum


def _remove_all_but(names: set[str], folder: Path) -> None:
    with suppress(OSError):
        for name in os.listdir(folder):
            if (found := _OWN_FILE.fullmatch(name)) and found[1] not in names:
                (folder / name).unlink()
