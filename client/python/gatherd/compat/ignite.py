"""The collectives of `ignite.distributed`, on gatherd. With no job they act as for one rank.

A `group` is a list of ranks, a process group of `torch.distributed`, or a `gatherd.Group`.
"""

import functools
import operator
import sys
from numbers import Number
from pathlib import Path, PurePath
from typing import Any

from .. import _metrics
from .._errors import InvalidArgument, UnsupportedType, warn
from .._native import Group
from .._worker import Worker, job_worker

_OPS_OF_THE_CHIEF = {"SUM": "sum", "MIN": "min", "MAX": "max", "AVERAGE": "mean"}
_LOCAL_OPS = {"PRODUCT": operator.mul, "AND": operator.and_, "OR": operator.or_}


class _FinishedHandle:
    """What an asynchronous barrier returns where there is nobody to wait for."""

    def wait(self) -> None:
        pass

    def done(self) -> bool:
        return True


def barrier(**kwargs: Any) -> Any:
    """Waits for the other ranks. With `async_op=True`, returns a handle with `wait()` instead.

    It also takes `group`, `tag`, `timeout`, and XLA's `replicas`, a list of ranks in which an
    empty one means all. It warns about any other option, by name.
    """
    known = ("group", "replicas", "async_op", "tag", "timeout")
    if ignored := [name for name in kwargs if name not in known]:
        warn(f"barrier ignores these options: {', '.join(ignored)}")
    ranks = kwargs.get("group")
    if ranks is None:
        ranks = kwargs.get("replicas") or None
    elif kwargs.get("replicas"):
        warn("barrier ignores replicas, since group is given")
    worker, group = _call_on(ranks)
    if worker is None:
        return _FinishedHandle() if kwargs.get("async_op") else None
    if kwargs.get("async_op"):
        return worker.barrier(
            kwargs.get("tag"), timeout=kwargs.get("timeout"), group=group, async_op=True
        )
    return worker.barrier(kwargs.get("tag"), timeout=kwargs.get("timeout"), group=group)


def all_reduce(tensor: Any, op: str = "SUM", group: Any = None) -> Any:
    """Reduces a tensor, in place, or a number. A rank outside `group` gets its input back.

    `op` is "SUM", "PRODUCT", "MIN", "MAX", "AND", "OR" or "AVERAGE".
    """
    name = op.upper()
    if name not in _OPS_OF_THE_CHIEF and name not in _LOCAL_OPS:
        raise InvalidArgument(
            f"op is {op!r}, and must be one of {', '.join([*_OPS_OF_THE_CHIEF, *_LOCAL_OPS])}"
        )
    if not _is_tensor(tensor) and not isinstance(tensor, Number):
        raise UnsupportedType(f"all_reduce takes a tensor or a number, not {type(tensor).__name__}")
    worker, members = _call_on(group)
    if worker is None:
        return tensor
    if name in _LOCAL_OPS:
        result = functools.reduce(
            _LOCAL_OPS[name], worker.allgather(tensor, tag=name, group=members)
        )
    elif _is_tensor(tensor):
        result = worker.allreduce(tensor, _OPS_OF_THE_CHIEF[name], group=members)
    else:
        # As a metric, since one rank's 0 and another's 0.5 must be able to meet.
        reducer = getattr(_metrics, _OPS_OF_THE_CHIEF[name])
        result = worker.reduce({"all_reduce": reducer(tensor)}, group=members)["all_reduce"]
    return _into(tensor, result)


def all_gather(tensor: Any, group: Any = None) -> Any:
    """Joins tensors on axis 0, and lists other objects. A rank outside `group` gets its input."""
    worker, members = _call_on(group)
    if worker is None:
        return tensor if _is_tensor(tensor) or job_worker() else [tensor]
    if not _is_tensor(tensor):
        return worker.allgather(tensor, group=members)
    return worker.concat(tensor if tensor.dim() else tensor[None], group=members).to(tensor.device)


def broadcast(tensor: Any, src: int = 0, safe_mode: bool = False) -> Any:
    """Returns the tensor, number, string or path of `src`. The other ranks may pass None."""
    worker = job_worker()
    if worker is None:
        return tensor
    is_path = isinstance(tensor, PurePath)
    value, is_path = worker.broadcast((str(tensor) if is_path else tensor, is_path), src=src)
    if is_path:
        return Path(value)
    if safe_mode and _is_tensor(tensor) and _is_tensor(value):
        return value.to(tensor.device)
    return _into(tensor, value)


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _into(target: Any, result: Any) -> Any:
    """PyTorch's collectives write into their argument, and callers rely on that."""
    if not _is_tensor(target) or not _is_tensor(result):
        return result
    if (target.shape, target.dtype) != (result.shape, result.dtype):
        return result.to(target.device)
    target.detach().copy_(result)
    return target


def _call_on(group: Any) -> tuple[Worker | None, Group | None]:
    """The worker is None if this rank has nobody to call."""
    worker = job_worker()
    if worker is None or group is None:
        return worker, None
    distributed = sys.modules.get("torch.distributed")
    if distributed and isinstance(group, distributed.ProcessGroup):
        group = distributed.get_process_group_ranks(group)
    elif (
        distributed and isinstance(group, int) and group == distributed.GroupMember.NON_GROUP_MEMBER
    ):
        return None, None
    members = group if isinstance(group, Group) else worker.group(group)
    return (worker, members) if worker.rank in members.ranks else (None, None)
