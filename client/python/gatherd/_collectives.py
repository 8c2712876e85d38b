from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

from ._metrics import Metrics
from ._native import Group, Session
from ._results import Handle, IndexedSlices

if TYPE_CHECKING:
    from typing_extensions import Unpack

Gathered = tuple[dict[str, list[Any]], list[int]] | tuple[None, None]
Merged = dict[Any, Any] | Any
Slices = TypeVar("Slices", IndexedSlices, list[IndexedSlices])


class _Untagged(TypedDict, total=False):
    timeout: float | None
    group: Group | None


class _Options(_Untagged, total=False):
    tag: str | None


class Collectives:
    """The lockstep calls of a `Worker`.

    Every member of a group makes the same calls in the same order, with the same `tag`. `timeout`
    is in seconds, `group` is by default the whole job, and `async_op=True` returns a `Handle`.
    """

    _session: Session

    @overload
    def barrier(
        self, tag: str | None = ..., *, async_op: Literal[False] = ..., **options: Unpack[_Untagged]
    ) -> None: ...
    @overload
    def barrier(
        self, tag: str | None = ..., *, async_op: Literal[True], **options: Unpack[_Untagged]
    ) -> Handle[None]: ...
    def barrier(
        self,
        tag: str | None = None,
        *,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns when every member has called it."""
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.barrier(common), async_op)

    @overload
    def reduce(
        self,
        metrics: Metrics,
        *,
        step: float | None = ...,
        phase: str | None = ...,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> dict[str, Any]: ...
    @overload
    def reduce(
        self,
        metrics: Metrics,
        *,
        step: float | None = ...,
        phase: str | None = ...,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[dict[str, Any]]: ...
    def reduce(
        self,
        metrics: Metrics,
        *,
        step: float | None = None,
        phase: str | None = None,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns the reduced metrics, with the same bits on every member.

        With `step` and `phase`, they are also a row of the record, written before this returns.
        """
        result = self._session.reduce((tag, timeout, group, async_op), metrics, step, phase)
        return Handle(result, None) if async_op else result

    @overload
    def gather_metrics(
        self,
        metrics: Mapping[str, Any],
        num_batches: int,
        *,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> Gathered: ...
    @overload
    def gather_metrics(
        self,
        metrics: Mapping[str, Any],
        num_batches: int,
        *,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[Gathered]: ...
    def gather_metrics(
        self,
        metrics: Mapping[str, Any],
        num_batches: int,
        *,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns `({name: [value per rank]}, [num_batches per rank])` on the lowest rank.

        A rank that lacks a name has None there. The other ranks get `(None, None)`.
        """
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.gather_metrics(common, metrics, num_batches), async_op)

    @overload
    def average_batches(
        self,
        per_batch_metrics: Iterable[Mapping[str, Any]],
        *,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> list[dict[str, Any]]: ...
    @overload
    def average_batches(
        self,
        per_batch_metrics: Iterable[Mapping[str, Any]],
        *,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[list[dict[str, Any]]]: ...
    def average_batches(
        self,
        per_batch_metrics: Iterable[Mapping[str, Any]],
        *,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns a dict per batch index, of each value's mean over the ranks that have it.

        None is skipped, and stays if no rank has a value. Arrays are averaged elementwise.
        """
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.average_batches(common, per_batch_metrics), async_op)

    @overload
    def gather(
        self,
        obj: Any,
        *,
        dst: int | None = ...,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> list[Any] | None: ...
    @overload
    def gather(
        self,
        obj: Any,
        *,
        dst: int | None = ...,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[list[Any] | None]: ...
    def gather(
        self,
        obj: Any,
        *,
        dst: int | None = None,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns every member's object on `dst`, by default the lowest rank, else None."""
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.gather(common, obj, dst), async_op)

    @overload
    def allgather(
        self, obj: Any, *, async_op: Literal[False] = ..., **options: Unpack[_Options]
    ) -> list[Any]: ...
    @overload
    def allgather(
        self, obj: Any, *, async_op: Literal[True], **options: Unpack[_Options]
    ) -> Handle[list[Any]]: ...
    def allgather(
        self,
        obj: Any,
        *,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns every member's object, in rank order."""
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.allgather(common, obj), async_op)

    @overload
    def broadcast(
        self,
        obj: Any,
        *,
        src: int | None = ...,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> Any: ...
    @overload
    def broadcast(
        self,
        obj: Any,
        *,
        src: int | None = ...,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[Any]: ...
    def broadcast(
        self,
        obj: Any,
        *,
        src: int | None = None,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns the object of `src`, by default the lowest rank. The others' is ignored."""
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.broadcast(common, obj, src), async_op)

    @overload
    def merge(
        self,
        dict: Mapping[Any, Any],
        *,
        unique_by: str | None = ...,
        dst: int | None = ...,
        device: Any = ...,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> Merged: ...
    @overload
    def merge(
        self,
        dict: Mapping[Any, Any],
        *,
        unique_by: str | None = ...,
        dst: int | None = ...,
        device: Any = ...,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[Merged]: ...
    def merge(
        self,
        dict: Mapping[Any, Any],
        *,
        unique_by: str | None = None,
        dst: int | None = None,
        device: Any = None,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Joins each key's lists, tuples, arrays or tensors on axis 0, with tensors on `device`.

        `unique_by` sorts the rows by that key and drops repeats, such as a sampler's padding. With
        `dst`, the other ranks get None.
        """
        common = (tag, timeout, group, async_op)
        return _outcome(
            self._session.merge(common, dict, unique_by, dst),
            async_op,
            None if device is None else partial(_moved, device=device),
        )

    @overload
    def allreduce(
        self,
        array: Any,
        op: str = ...,
        *,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> Any: ...
    @overload
    def allreduce(
        self, array: Any, op: str = ..., *, async_op: Literal[True], **options: Unpack[_Options]
    ) -> Handle[Any]: ...
    def allreduce(
        self,
        array: Any,
        op: str = "sum",
        *,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns the elementwise sum, mean, min or max of arrays of one type and shape."""
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.allreduce(common, array, op), async_op)

    @overload
    def concat(
        self,
        array: Any,
        axis: int = ...,
        *,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> Any: ...
    @overload
    def concat(
        self, array: Any, axis: int = ..., *, async_op: Literal[True], **options: Unpack[_Options]
    ) -> Handle[Any]: ...
    def concat(
        self,
        array: Any,
        axis: int = 0,
        *,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns the arrays joined on `axis`, where their lengths may differ."""
        common = (tag, timeout, group, async_op)
        return _outcome(self._session.concat(common, array, axis), async_op)

    @overload
    def allreduce_sparse(
        self,
        slices: Slices,
        op: str = ...,
        *,
        coalesce: bool = ...,
        async_op: Literal[False] = ...,
        **options: Unpack[_Options],
    ) -> Slices: ...
    @overload
    def allreduce_sparse(
        self,
        slices: Slices,
        op: str = ...,
        *,
        coalesce: bool = ...,
        async_op: Literal[True],
        **options: Unpack[_Options],
    ) -> Handle[Slices]: ...
    def allreduce_sparse(
        self,
        slices: Slices,
        op: str = "sum",
        *,
        coalesce: bool = False,
        tag: str | None = None,
        timeout: float | None = None,
        group: Group | None = None,
        async_op: bool = False,
    ) -> Any:
        """Joins the members' `IndexedSlices`, or their lists of them, in one round.

        Repeated indices are kept, unless `coalesce` sorts and adds them. The op "mean" divides by
        the group's size.
        """
        is_list = isinstance(slices, (list, tuple)) and not hasattr(slices, "dense_shape")
        common = (tag, timeout, group, async_op)
        return _outcome(
            self._session.allreduce_sparse(common, slices if is_list else [slices], op, coalesce),
            async_op,
            _all_slices if is_list else _only_slices,
        )


def _outcome(result: Any, async_op: bool, finish: Callable[[Any], Any] | None = None) -> Any:
    if async_op:
        return Handle(result, finish)
    return finish(result) if finish else result


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_moved(item, device) for item in value)
    return value.to(device) if hasattr(value, "to") else value


def _all_slices(joined: list[tuple[Any, Any, tuple[int, ...]]]) -> list[IndexedSlices]:
    return [IndexedSlices(*fields) for fields in joined]


def _only_slices(joined: list[tuple[Any, Any, tuple[int, ...]]]) -> IndexedSlices:
    return IndexedSlices(*joined[0])
