"""Computes TorchMetrics' metrics across ranks in one round, with no process group."""

from typing import Any

from torchmetrics import Metric, MetricCollection

from .._errors import Mismatch
from .._native import Group
from .._worker import Worker, job_worker
from . import _metric_states as states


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
    The local states stay as they are. `worker` is by default this process's open one. A metric
    whose states cannot be merged raises `UnsupportedType`.
    """
    worker = worker or job_worker()
    if worker is None:
        return metric.compute()
    collections = [part for part in metric.modules() if isinstance(part, MetricCollection)]
    for collection in collections:
        # Of metrics that share their states, only one is updated. This hands the others theirs.
        collection.values(copy_state=False)
    parts = {name: part for name, part in metric.named_modules() if isinstance(part, Metric)}
    for part in parts.values():
        states.require_readable(part)
    snapshots, owners = _snapshots(parts)
    layout = [(name, type(part).__name__, states.state_names(part)) for name, part in parts.items()]
    gathered = worker.allgather((layout, snapshots, owners), tag=tag, timeout=timeout, group=group)

    ranks = group.ranks if group else range(worker.world_size)
    if odd := [
        rank for rank, (other, _, _) in zip(ranks, gathered, strict=True) if other != gathered[0][0]
    ]:
        raise Mismatch(f"the metrics of ranks {odd} differ from those of rank {ranks[0]}", odd)
    with states.restored_afterwards(list(parts.values())):
        for name, part in parts.items():
            states.load(
                part, [states.Snapshot(*theirs[owner[name]]) for _, theirs, owner in gathered]
            )
        return metric.compute()


def _snapshots(parts: dict[str, Metric]) -> tuple[dict[str, states.Snapshot], dict[str, str]]:
    """States that several metrics share are sent once, under the first one's name."""
    snapshots: dict[str, states.Snapshot] = {}
    owners: dict[str, str] = {}
    first_with: dict[tuple[Any, ...], str] = {}
    for name, part in parts.items():
        own = states.snapshot_of(part)
        identity = (own.updates, *((key, id(state)) for key, state in own.states.items()))
        owners[name] = first_with.setdefault(identity, name)
        snapshots.setdefault(owners[name], own)
    return snapshots, owners
