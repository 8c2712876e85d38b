"""Sends as plain data the everyday objects that Determined's users rely on pickle for.

Nothing is imported or called by a name that another rank has sent. A class is only looked up among
the modules that are loaded, and must be an enum, a dataclass or a named tuple.
"""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any

from .._errors import UnsupportedType

_TAG = "\0gatherd object"
_DEEPEST = 64

# For each type: its parts, and how to make it of them.
_Way = tuple[Callable[[Any], Any], Callable[[Any], Any]]
_TIMES = (datetime.datetime, datetime.date, datetime.time)
_AS_TEXT = (
    pathlib.PosixPath,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
    uuid.UUID,
    decimal.Decimal,
    fractions.Fraction,
    complex,
)
_WAYS: dict[type, _Way] = {
    **{kind: (str, kind) for kind in _AS_TEXT},
    **{kind: (kind.isoformat, kind.fromisoformat) for kind in _TIMES},
    **{kind: (list, kind) for kind in (set, frozenset)},
    **{kind: (dict, kind) for kind in (collections.OrderedDict, collections.Counter)},
    argparse.Namespace: (vars, lambda members: argparse.Namespace(**members)),
    types.SimpleNamespace: (vars, lambda members: types.SimpleNamespace(**members)),
    collections.deque: (lambda d: (list(d), d.maxlen), lambda parts: collections.deque(*parts)),
    datetime.timedelta: (
        lambda t: (t.days, t.seconds, t.microseconds),
        lambda parts: datetime.timedelta(*parts),
    ),
    range: (lambda r: (r.start, r.stop, r.step), lambda parts: range(*parts)),
    bytearray: (bytes, bytearray),
    # Only one that is beyond 64 bits comes here.
    int: (hex, lambda digits: int(digits, 16)),
}
_WAYS_BY_NAME = {kind.__name__: way for kind, way in _WAYS.items()}


def packed(value: Any, depth: int = 0) -> Any:
    """What it does not know it leaves, so that the call fails on all ranks and names the type."""
    kind = type(value)
    if depth > _DEEPEST or (kind is int and -(2**63) <= value < 2**63):
        return value
    if kind in _WAYS:
        return _TAG, "", kind.__name__, packed(_WAYS[kind][0](value), depth + 1)
    if (members := _members_of(value)) is not None and _class_named(
        kind.__module__, kind.__qualname__
    ) is kind:
        return _TAG, kind.__module__, kind.__qualname__, packed(members[0], depth + 1)
    if isinstance(value, dict):
        return {packed(key, depth + 1): packed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [packed(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _members_of(value: Any) -> tuple[Any] | None:
    if isinstance(value, enum.Enum):
        return (value.value,)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return (tuple((f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)),)
    return (tuple(value),) if _is_named_tuple(type(value)) else None


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _class_named(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        return {unpacked(key): unpacked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unpacked(item) for item in value]
    if not isinstance(value, tuple):
        return value
    if len(value) != 4 or not isinstance(value[0], str) or value[0] != _TAG:
        return tuple(unpacked(item) for item in value)
    _, module, name, parts = value
    return (
        _instance(module, name, unpacked(parts))
        if module
        else _WAYS_BY_NAME[name][1](unpacked(parts))
    )


def _instance(module: str, name: str, parts: Any) -> Any:
    kind = _class_named(module, name)
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return kind(parts)
    if isinstance(kind, type) and _is_named_tuple(kind):
        return tuple.__new__(kind, parts)
    if not isinstance(kind, type) or not dataclasses.is_dataclass(kind):
        raise UnsupportedType(f"another rank has sent a {module}.{name}; import that on this rank")
    instance, members = object.__new__(kind), dict(parts)
    for field in dataclasses.fields(kind):
        object.__setattr__(instance, field.name, members.get(field.name))
    return instance
