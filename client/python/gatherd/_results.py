from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ._native import Round

T = TypeVar("T")


class IndexedSlices(NamedTuple):
    """Some rows of a dense array: row `indices[i]` is `values[i]`. An index may repeat."""

    indices: Any
    values: Any
    dense_shape: Sequence[int]


class Handle(Generic[T]):
    """A collective that is under way. The group's next call waits for its ack."""

    def __init__(self, pending: Round, finish: Callable[[Any], T] | None = None) -> None:
        self._pending = pending
        self._finish = finish

    def wait(self) -> T:
        """Returns what the blocking call would, or raises its error. May be called again."""
        result: T = self._pending.wait()
        return self._finish(result) if self._finish else result

    def done(self) -> bool:
        """Whether the ack has come. Never waits."""
        return self._pending.done()
