"""Computes TorchMetrics' metrics across ranks in one round, with no process group."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torchmetrics import Metric, MetricCollection

from .._errors import Mismatch
from .._native import Group
from .._worker import Worker, job_worker

# What `compute` reads or changes besides the states. TorchMetrics has no public way to set them.
_BOOKKEEPING = ("_computed", "_to_sync", "_update_count")

# How often a metric was updated, and its states by name.
_Snapshot = tuple[int, dict[str, Any]]


def compute(
    metric: Metric | MetricCollection,
    worker: Worker | None = None,
    *,
    tag: str | None = None,
    timeout: float | None = None,
    group: Group | None = None,
) -> Any:
    """Returns what `metric.compute()` would if one process had seen every member's data.

    Every member calls it with the same kind of metric or collection, also one that saw no data.
    The local states stay as they are. `worker` is by default this process's open one.
    """
    worker = worker or job_worker()
    if worker is None:
        return metric.compute()
    collections = [part for part in metric.modules() if isinstance(part, MetricCollection)]
    for collection in collections:
        # Of metrics that share their states, only one is updated. This hands the others theirs.
        collection.values(copy_state=False)
    parts = {name: part for name, part in metric.named_modules() if isinstance(part, Metric)}
    snapshots, owners = _snapshots(parts)
    layout = [(name, type(part).__name__, sorted(part._reductions)) for name, part in parts.items()]
    gathered = worker.allgather((layout, snapshots, owners), tag=tag, timeout=timeout, group=group)

    ranks = group.ranks if group else range(worker.world_size)
    if odd := [
        rank for rank, (other, _, _) in zip(ranks, gathered, strict=True) if other != gathered[0][0]
    ]:
        raise Mismatch(f"the metrics of ranks {odd} differ from those of rank {ranks[0]}", odd)
    with _restored_afterwards(list(parts.values())):
        for name, part in parts.items():
            _load(part, [theirs[their_owners[name]] for _, theirs, their_owners in gathered])
        return metric.compute()


def _snapshots(parts: dict[str, Metric]) -> tuple[dict[str, _Snapshot], dict[str, str]]:
    """States that several metrics share are sent once, under the first one's name."""
    snapshots: dict[str, _Snapshot] = {}
    owners: dict[str, str] = {}
    first_with: dict[tuple[Any, ...], str] = {}
    for name, part in parts.items():
        states = {key: getattr(part, key) for key in part._reductions}
        identity = (part.update_count, *((key, id(state)) for key, state in states.items()))
        owners[name] = first_with.setdefault(identity, name)
        snapshots.setdefault(owners[name], (part.update_count, states))
    return snapshots, owners


def _load(part: Metric, snapshots: list[_Snapshot]) -> None:
    # An untouched state may have another shape, and would count in a mean.
    used = [states for updates, states in snapshots if updates > 0] or [snapshots[0][1]]
    for key, reduction in part._reductions.items():
        pieces = [_moved(states[key], part.device) for states in used]
        if isinstance(pieces[0], list):
            setattr(part, key, [item for piece in pieces for item in piece])
        else:
            stacked = torch.stack(pieces)
            setattr(part, key, reduction(stacked) if callable(reduction) else stacked)
    part._computed = None
    part._to_sync = False
    part._update_count = sum(updates for updates, _ in snapshots)


def _moved(state: Any, device: torch.device) -> Any:
    if isinstance(state, list):
        return [_moved(item, device) for item in state]
    return state.to(device) if isinstance(state, torch.Tensor) else state


@contextmanager
def _restored_afterwards(parts: list[Metric]) -> Iterator[None]:
    saved = [
        {key: getattr(part, key) for key in (*part._reductions, *_BOOKKEEPING)} for part in parts
    ]
    try:
        yield
    finally:
        for part, attributes in zip(parts, saved, strict=True):
            for key, value in attributes.items():
                setattr(part, key, value)
