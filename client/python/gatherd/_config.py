"""Turns a run's config into what JSON can hold."""

import argparse
import dataclasses
import heapq
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from ._errors import UnsupportedType

# As `config_depth` and `config_bytes` in proto/wire_limits.h.
_DEEPEST = 16
_MOST_BYTES = 512 * 1024


class LeftOut(Exception):
    """Stands for a value that is too large for a config, so that it need not be copied."""


def as_dict(config: Any) -> dict[str, Any]:
    members = _members_of(config)
    if members is None:
        raise UnsupportedType(
            "config must be a mapping, a dataclass or an argparse.Namespace, "
            f"not {type(config).__name__}"
        )
    plain: dict[str, Any] = {}
    largest_first: list[tuple[int, int, str]] = []
    total = 0
    for key, value in members:
        name, copier = _text(key), _Copier()
        try:
            plain[name] = copier.plain(value, (id(config),))
        except LeftOut:
            plain[name] = LeftOut
            continue
        size = copier.least_bytes + len(name) + len('"":')
        heapq.heappush(largest_first, (-size, -len(plain), name))
        total += size
        while total > _MOST_BYTES:
            minus_size, _, largest = heapq.heappop(largest_first)
            plain[largest] = LeftOut
            total += minus_size
    return plain


def _members_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if type(value) is dict:
        return value.items()
    if isinstance(value, Mapping):
        return _each_of(value, value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value)]
    is_namespace = isinstance(value, (argparse.Namespace, types.SimpleNamespace))
    return vars(value).items() if is_namespace else None


def _each_of(container: Any, keys: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """A config library can fail on a value that is missing, or that refers to one."""
    as_written = None
    for key in keys:
        try:
            value = container[key]
        except Exception as error:
            omegaconf = sys.modules.get("omegaconf")
            if as_written is None and omegaconf and omegaconf.OmegaConf.is_config(container):
                as_written = omegaconf.OmegaConf.to_container(container, resolve=False)
            value = f"<{type(error).__name__}>" if as_written is None else as_written[key]
        yield key, value


class _Copier:
    """Copies one value, and raises `LeftOut` as soon as its JSON would be over the limit."""

    def __init__(self) -> None:
        self.least_bytes = 0

    def plain(self, value: Any, parents: tuple[int, ...]) -> Any:
        if type(value) is str:
            return self._as_text(value)
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, (numpy.bool_, numpy.integer, numpy.floating)):
            value = value.item()
        if value is None or isinstance(value, (bool, float)):
            return value
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            return int(value)
        if value is LeftOut:
            raise LeftOut
        if id(value) in parents or len(parents) == _DEEPEST:
            return self._as_text(value)
        try:
            return self._nested(value, (*parents, id(value)))
        except LeftOut:
            raise
        except Exception:
            return self._as_text(value)

    def _nested(self, value: Any, parents: tuple[int, ...]) -> Any:
        if (members := _members_of(value)) is not None:
            return {self._as_text(key): self.plain(item, parents) for key, item in members}
        if not isinstance(value, Sequence) or isinstance(value, (str, bytes, bytearray, range)):
            return self._as_text(value)
        self._count(2 * len(value))
        return [self.plain(item, parents) for _, item in _each_of(value, range(len(value)))]

    def _as_text(self, value: Any) -> str:
        if isinstance(value, (str, bytes, bytearray, Set)) and len(value) > _MOST_BYTES:
            raise LeftOut
        text = _text(value)
        self._count(len(text) + len('"'))
        return text

    def _count(self, size: int) -> None:
        self.least_bytes += size
        if self.least_bytes > _MOST_BYTES:
            raise LeftOut


def _text(value: Any) -> str:
    try:
        text = str.__str__(value) if isinstance(value, str) else str(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
