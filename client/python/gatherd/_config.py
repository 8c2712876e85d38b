"""Turns a run's config into what JSON can hold."""

import argparse
import dataclasses
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import UnsupportedType

_DEEPEST = 16


def as_dict(config: Any) -> dict[str, Any]:
    members = _members_of(config)
    if members is None:
        raise UnsupportedType(
            "config must be a mapping, a dataclass or an argparse.Namespace, "
            f"not {type(config).__name__}"
        )
    return {_text(key): _plain(value, (id(config),)) for key, value in members.items()}


def _members_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, (argparse.Namespace, types.SimpleNamespace)) else None


def _plain(value: Any, parents: tuple[int, ...]) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.bool_, numpy.integer, numpy.floating)):
        value = value.item()
    if value is None or isinstance(value, (bool, float)):
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if id(value) in parents or len(parents) == _DEEPEST:
        return _text(value)
    parents = (*parents, id(value))
    try:
        if (members := _members_of(value)) is not None:
            return {_text(key): _plain(item, parents) for key, item in members.items()}
        if isinstance(value, Sequence) and not isinstance(value, (str, bytes, bytearray, range)):
            return [_plain(item, parents) for item in value]
    except Exception:
        # A config library can fail on a value that is missing, or that refers to one.
        pass
    return _text(value)


def _text(value: Any) -> str:
    try:
        text = str.__str__(value) if isinstance(value, str) else str(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text.encode(errors="backslashreplace").decode()
