"""Brings a snapshot up to date with the record, and reads only the lines that this needs."""

import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import _native
from .parts import Part, PartInMemory
from .snapshot import Snapshot, unpacked, write_packed

# Of the record. It bounds the memory of an update.
BYTES_PER_PART = 64 << 20
_SMALL_BYTES = 8 << 20
_MOST_SMALL_PARTS = 6
_MOST_REPLACED_STRETCHES = 256


def advanced(dir: Path, old: Snapshot, folder: Path) -> Snapshot:
    """With up to one part's worth of the lines before `checked_bytes`."""
    state = unpacked(old.folder / f"{old.revision}.timeline") if old.revision else b""
    update = _native.CacheUpdate(os.fsencode(dir), state, old.checked_bytes, BYTES_PER_PART)
    # With lists for tuples, as they come back from the index.
    facts = json.loads(json.dumps(update.facts()))
    revises = facts.pop("revises") or facts["rewinds"] != old.facts.get("rewinds")
    if not revises and facts["offset"] == old.facts["offset"]:
        return replace(old, facts=facts)
    parts = list(_what_stays(old.parts, update))
    numbers = {name: number for number, name in enumerate(old.columns)}
    for name in update.new_columns():
        numbers.setdefault(name, len(numbers))
    while made := update.next_part():
        for name in made["columns"]:
            numbers.setdefault(name, len(numbers))
        if len(made["lines"]):
            parts.append(Part.write(folder, made, numbers))
    revision = secrets.token_hex(8)
    write_packed(folder / f"{revision}.timeline", update.state())
    return replace(
        old,
        folder=folder,
        revision=revision,
        history=revision if revises else old.history,
        facts=facts,
        columns=list(numbers),
        parts=parts,
    )


def as_written(dir: Path) -> Snapshot:
    """Every row of the record, in memory."""
    size = (dir / "metrics.jsonl").stat().st_size if (dir / "metrics.jsonl").exists() else 0
    update = _native.CacheUpdate(os.fsencode(dir), b"", size, 2**63)
    made = update.as_written()
    part = PartInMemory(made, {name: number for number, name in enumerate(made["columns"])})
    return Snapshot(facts=update.facts(), columns=made["columns"], parts=[part], checked_bytes=size)


def _what_stays(parts: list[Part], update: _native.CacheUpdate) -> Iterator[Part]:
    """The update takes back the rows that it touches, and all those of parts not worth keeping."""
    merged = _to_merge(parts)
    for part in parts:
        if part.name in merged:
            update.take_back(part.lines()[1], False)
        elif not any(
            update.touches(e.series, e.lap, e.first_step, e.last_step) for e in part.extents
        ):
            yield part
        else:
            rows, lines = part.lines()
            is_taken = np.frombuffer(update.take_back(lines, True), bool)
            is_replaced = part.is_replaced()
            is_replaced[rows[is_taken]] = True
            edges = np.flatnonzero(np.diff(is_replaced, prepend=False, append=False)).tolist()
            if 2 * is_replaced.sum() < part.size and len(edges) <= 2 * _MOST_REPLACED_STRETCHES:
                yield replace(part, replaced=edges)
            else:
                update.take_back(lines[~is_taken], False)


def _to_merge(parts: list[Part]) -> set[str]:
    """The smallest few, while each is at most twice those before, so that a line seldom moves."""
    small = sorted((part for part in parts if part.weight < _SMALL_BYTES), key=lambda p: p.weight)
    if len(small) <= _MOST_SMALL_PARTS:
        return set()
    count, weight = 2, small[0].weight + small[1].weight
    while count < len(small) and small[count].weight <= 2 * weight < 2 * _SMALL_BYTES:
        count, weight = count + 1, weight + small[count].weight
    return {part.name for part in small[:count]}
