"""The parts into which a value is split, and how each says what it is a part of."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _native


class Group(NamedTuple):
    """Tensors that are read where they lie, and all belong to one share."""

    share: bytes | None
    values: Sequence[Any]
    weight: Any = None
    where: Any = None


class Groups(list[Group]):
    """A value that is split already."""


class Request(NamedTuple):
    reducer: str
    replicas: int = 1
    elementwise: bool = False


UNKNOWN_SHARDS = _native.unknown_shards


def share(
    layout: object, shard: int = 0, shards: int = 1, summed: int = 1, averaged: int = 1
) -> bytes:
    """Ranks give one `layout` exactly if their shards make up the same tensors."""
    digest = hashlib.blake2b(repr(layout).encode(), digest_size=8).digest()
    number = int.from_bytes(digest, "little") | 1
    return _native.packed_share(number, shard, shards, summed, averaged)
