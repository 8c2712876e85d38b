"""Broadcasts whose sender goes on at once, as Determined's does."""

from typing import Any

from .._native import Group
from .._results import Handle
from .._worker import Worker
from ._rich_objects import packed, unpacked

# How many broadcasts the sender may be ahead of the slowest receiver.
_MOST_AHEAD = 128
# The chief accepts this much with the call. It fetches more only once every receiver has come.
_MOST_BYTES_LEFT_WITH_CHIEF = 128 * 1024


class Broadcasts:
    """A group has one round under way at a time, so the broadcasts take turns at many groups.

    The chief keeps each object for its receivers, also after the sender has closed.
    """

    def __init__(self, worker: Worker, members: Group, sender: int) -> None:
        self._worker, self._members, self._sender = worker, members, sender
        self._count = 0
        self._under_way: dict[int, Handle[Any]] = {}

    def share(self, stuff: Any) -> Any:
        turn = self._count % _MOST_AHEAD
        group = self._worker.group(self._members.ranks, f"{self._members.name}-broadcast-{turn}")
        if self._worker.rank != self._sender:
            self._count += 1
            return unpacked(self._worker.broadcast(None, src=self._sender, group=group))
        if earlier := self._under_way.pop(turn, None):
            earlier.wait()
        data = packed(stuff)
        self._count += 1
        handle = self._worker.broadcast(data, src=self._sender, group=group, async_op=True)
        if _most_bytes(data) > _MOST_BYTES_LEFT_WITH_CHIEF:
            handle.wait()
        else:
            self._under_way[turn] = handle
        return stuff


def _most_bytes(data: Any) -> int:
    """At least as many as it takes on the wire."""
    if isinstance(data, (dict, list, tuple)):
        return 16 + sum(map(_most_bytes, data.items() if isinstance(data, dict) else data))
    if isinstance(data, (str, bytes)):
        return 16 + len(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
    return 32 + 8 * getattr(data, "ndim", 0) + getattr(data, "nbytes", 0)
