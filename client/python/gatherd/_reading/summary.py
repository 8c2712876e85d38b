"""A run in one line, for `gatherd.runs` and the page's table."""

import os
from pathlib import Path
from typing import Any

from .. import _native
from .._cache.cache import Cache
from .._cache.snapshot import Snapshot
from .._errors import Error


def account_of(dir: Path, cache: Cache, snapshot: Snapshot) -> dict[str, Any] | None:
    """What `gatherd time --json` prints, if the run has an account."""
    if not (dir / "time.jsonl").is_file():
        return None
    try:
        return _native.time_account(os.fsencode(dir), cache.redone_work(snapshot))
    except Error:
        return None


def goodput_in(account: dict[str, Any] | None) -> float | None:
    """A run of under 2 s has too few samples to tell."""
    return account["goodput"] if account and account["seconds"] >= 2 else None


def cause_in(status: dict[str, Any]) -> str | None:
    return None if status["healthy"] else str(status["diagnosis"][0])
