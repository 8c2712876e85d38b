"""Determined's `DistributedContext` and its helpers for combining metrics, on gatherd."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidArgument
from .._worker import Worker, open_worker, open_workers
from ._broadcasts import Broadcasts
from ._rich_objects import packed, unpacked

_DEFAULT_PORT = 12360
_POSITION = ("rank", "size", "local_rank", "local_size", "cross_rank", "cross_size")


class MetricsInfo(NamedTuple):
    """One rank's metrics, and how many batches they cover."""

    metrics: dict[str, Any]
    num_batches: int


class DistributedContext:
    """Gathers and broadcasts among the ranks of a job, which may be threads of one process.

    It uses this process's open `Worker` of the same rank and size, if there is one. Otherwise the
    ranks meet in `GATHERD_DIR`, or in `gatherd-runs/determined-PORT`, where PORT is `pub_port` plus
    `port_offset`. Across hosts they meet at `chief_ip` on that port, which needs `GATHERD_TOKEN`.
    One socket carries everything, so `pull_port` and `force_tcp` change nothing.
    """

    def __init__(
        self,
        *,
        rank: int,
        size: int,
        local_rank: int,
        local_size: int,
        cross_rank: int,
        cross_size: int,
        chief_ip: str | None = None,
        pub_port: int = _DEFAULT_PORT,
        pull_port: int | None = None,
        port_offset: int = 0,
        force_tcp: bool = False,
    ) -> None:
        self.rank, self.size = rank, size
        self.local_rank, self.local_size = local_rank, local_size
        self.cross_rank, self.cross_size = cross_rank, cross_size
        self._worker: Worker | None = None
        self._owns_worker = False
        if size == 1:
            return
        port = pub_port + port_offset
        shared = [w for w in open_workers() if (w.rank, w.world_size) == (rank, size)]
        self._owns_worker = not shared
        self._worker = worker = shared[-1] if shared else self._connect(chief_ip, port)
        self._everyone = worker.group(range(size), f"determined-{port}")
        positions = worker.allgather((cross_rank, local_rank), group=self._everyone)
        # By local rank, which need not rise with the rank.
        self._neighbours = sorted(
            (other for other in range(size) if positions[other][0] == cross_rank),
            key=lambda other: positions[other][1],
        )
        self._local = worker.group(self._neighbours, f"determined-{port}-local")
        self._broadcasts = Broadcasts(worker, self._everyone, 0)
        self._local_broadcasts = Broadcasts(worker, self._local, self._neighbours[0])

    def _connect(self, chief_ip: str | None, port: int) -> Worker:
        meeting_point = ""
        if self.local_size != self.size and not os.environ.get("GATHERD_ADDRESS"):
            if not chief_ip or not os.environ.get("GATHERD_TOKEN"):
                raise InvalidArgument(
                    "a job that spans hosts needs chief_ip, and the same GATHERD_TOKEN on every "
                    "rank; make one with `gatherd token`"
                )
            meeting_point = (
                f"tcp://[{chief_ip}]:{port}" if ":" in chief_ip else f"tcp://{chief_ip}:{port}"
            )
        directory = os.environ.get("GATHERD_DIR") or f"gatherd-runs/determined-{port}"
        return open_worker(
            directory, rank=self.rank, world_size=self.size, meeting_point=meeting_point
        )

    @classmethod
    def from_torch_distributed(cls, chief_ip: str | None = None) -> DistributedContext:
        """Reads the ranks and sizes from torchrun's variables."""
        names = ("LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE")
        return cls._from_variables("torchrun", names, chief_ip)

    @classmethod
    def from_deepspeed(cls, chief_ip: str | None = None) -> DistributedContext:
        """Reads the ranks and sizes from the variables of DeepSpeed's launcher."""
        names = ("LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE")
        return cls._from_variables("DeepSpeed", names, chief_ip)

    @classmethod
    def _from_variables(
        cls, launcher: str, own_names: tuple[str, ...], chief_ip: str | None
    ) -> DistributedContext:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", *own_names)
        if unset := [name for name in names if name not in os.environ]:
            raise InvalidArgument(f"{launcher}'s variables are not set: {', '.join(unset)}")
        position: dict[str, Any] = {
            key: int(os.environ[name]) for key, name in zip(_POSITION, names, strict=True)
        }
        address = chief_ip or os.environ.get("DET_CHIEF_IP") or os.environ.get("MASTER_ADDR")
        return cls(**position, chief_ip=address)

    @classmethod
    def from_horovod(cls, hvd: Any, chief_ip: str | None = None) -> DistributedContext:
        """Reads the ranks and sizes from an initialised Horovod module."""
        position: dict[str, Any] = {key: getattr(hvd, key)() for key in _POSITION}
        return cls(**position, chief_ip=chief_ip or os.environ.get("DET_CHIEF_IP"))

    @classmethod
    def from_tf_config(cls) -> tuple[DistributedContext, Any]:
        """A context for the workers in `TF_CONFIG`, and the TensorFlow strategy that suits them."""
        import tensorflow as tf

        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        task, workers = config.get("task", {}), config.get("cluster", {}).get("worker", [])
        if task.get("type", "worker") != "worker":
            raise InvalidArgument(f"TF_CONFIG has a task of type {task['type']!r}, not 'worker'")
        size = max(len(workers), 1)
        rank = task["index"] if size > 1 else 0
        host = workers[0].rpartition(":")[0].strip("[]") if size > 1 else None
        position: dict[str, Any] = dict(zip(_POSITION, (rank, size, 0, 1, rank, size), strict=True))
        context = cls(**position, chief_ip=host)
        if size > 1:
            return context, tf.distribute.MultiWorkerMirroredStrategy()
        has_many_gpus = len(tf.config.list_physical_devices("GPU")) > 1
        strategy = tf.distribute.MirroredStrategy if has_many_gpus else tf.distribute.get_strategy
        return context, strategy()

    def get_rank(self) -> int:
        return self.rank

    def get_size(self) -> int:
        return self.size

    def get_local_rank(self) -> int:
        return self.local_rank

    def get_num_agents(self) -> int:
        return self.cross_size

    def gather(self, stuff: Any) -> list[Any] | None:
        """Every rank's object on rank 0, and None elsewhere."""
        if not self._worker:
            return [stuff]
        objects = self._worker.gather(packed(stuff), group=self._everyone)
        return None if objects is None else [unpacked(one) for one in objects]

    def allgather(self, stuff: Any) -> list[Any]:
        """Every rank's object."""
        if not self._worker:
            return [stuff]
        return [
            unpacked(one) for one in self._worker.allgather(packed(stuff), group=self._everyone)
        ]

    def broadcast(self, stuff: Any) -> Any:
        """Rank 0's object. Rank 0 does not wait for the others."""
        return self._broadcasts.share(stuff) if self._worker else stuff

    def gather_local(self, stuff: Any) -> list[Any] | None:
        """The objects of this machine's ranks on its local rank 0, and None elsewhere."""
        if not self._worker:
            return [stuff]
        objects = self._worker.gather(packed(stuff), dst=self._neighbours[0], group=self._local)
        return None if objects is None else self._by_local_rank(objects)

    def allgather_local(self, stuff: Any) -> list[Any]:
        """The objects of this machine's ranks."""
        if not self._worker:
            return [stuff]
        return self._by_local_rank(self._worker.allgather(packed(stuff), group=self._local))

    def broadcast_local(self, stuff: Any = None) -> Any:
        """The object of this machine's local rank 0, which does not wait for the others."""
        return self._local_broadcasts.share(stuff) if self._worker else stuff

    def _by_local_rank(self, objects: list[Any]) -> list[Any]:
        by_rank = dict(zip(self._local.ranks, objects, strict=True))
        return [unpacked(by_rank[rank]) for rank in self._neighbours]

    def close(self) -> None:
        """Ranks may close in any order."""
        if self._worker and self._owns_worker:
            self._worker.close()


def list_to_dict(list_of_dicts: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Turns `[{"a": 1}, {"a": 2}]` into `{"a": [1, 2]}`."""
    keys = dict.fromkeys(key for row in list_of_dicts for key in row)
    return {key: [row[key] for row in list_of_dicts if key in row] for key in keys}


def dict_to_list(dict_of_lists: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Turns `{"a": [1, 2]}` into `[{"a": 1}, {"a": 2}]`."""
    lengths = {key: len(column) for key, column in dict_of_lists.items()}
    if len(set(lengths.values())) > 1:
        raise InvalidArgument(f"the lists must have one length, and have {lengths}")
    rows = zip(*dict_of_lists.values(), strict=True)
    return [dict(zip(dict_of_lists, row, strict=True)) for row in rows]


def combine_metrics_across_processes(
    context: DistributedContext, metrics: Mapping[str, Any], num_batches: int
) -> tuple[dict[str, list[Any]], list[int]] | tuple[None, None]:
    """Returns `({name: [value per rank]}, [num_batches per rank])` on rank 0, else `(None, None)`.

    Ranks with no batches are left out, and a rank that lacks a name has None there.
    """
    gathered = context.gather((dict(metrics), num_batches))
    if gathered is None:
        return None, None
    infos = [MetricsInfo(values, batches) for values, batches in gathered if batches]
    names = dict.fromkeys(name for info in infos for name in info.metrics)
    columns = {name: [info.metrics.get(name) for info in infos] for name in names}
    return columns, [info.num_batches for info in infos]


def combine_and_average_training_metrics(
    context: DistributedContext, per_batch_metrics: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Returns each batch's metrics averaged over the ranks on rank 0, and its own input elsewhere.

    None is skipped, and gives NaN if no rank has a value. An array metric becomes the mean of all
    its elements, as an array of no dimensions.
    """
    gathered = context.gather(per_batch_metrics)
    if gathered is None:
        return per_batch_metrics
    averages = []
    for index in range(max(map(len, gathered))):
        columns = list_to_dict([batches[index] for batches in gathered if index < len(batches)])
        averages.append({name: _average(values) for name, values in columns.items()})
    return averages


def _average(values: list[Any]) -> Any:
    present = [np.ravel(value) for value in values if value is not None]
    average = np.concatenate(present).mean() if present else np.float64("nan")
    return np.array(average) if any(isinstance(value, np.ndarray) for value in values) else average
