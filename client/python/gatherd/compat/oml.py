"""Open Metric Learning's DDP helpers, on gatherd. They need no process group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgument, Mismatch, UnsupportedType, warn
from .._worker import job_placement, job_worker


class WarningDDP(UserWarning):
    """Data was to be synchronised, but there is no job."""


def is_ddp() -> bool:
    """Whether a launcher, `torch.distributed` or an open worker makes this process a rank."""
    return job_placement() is not None


def get_world_size_safe() -> int:
    """The job's size, or 0 if there is no job."""
    return (job_placement() or (0, 0))[1]


def is_main_process() -> bool:
    """True on rank 0, and if there is no job."""
    return (job_placement() or (0, 0))[0] == 0


def sync_dicts_ddp(
    outputs_from_device: dict[str, Any], world_size: int, device: Any = "cpu"
) -> dict[str, Any]:
    """Joins every rank's dict key by key. With no job, the data comes back unchanged."""
    if world_size < 1 or not is_ddp():
        if world_size > 1:
            warn(
                f"sync_dicts_ddp got world_size={world_size}, but this process is not "
                "part of a job, so the data is returned unchanged",
                WarningDDP,
            )
        return outputs_from_device
    if world_size != get_world_size_safe():
        raise InvalidArgument(
            f"world_size is {world_size}, and the job has {get_world_size_safe()} ranks"
        )
    worker = job_worker()
    if worker is None:
        return merge_list_of_dicts([outputs_from_device], device)
    merged: dict[str, Any] = worker.merge(outputs_from_device, device=device)
    return merged


def merge_list_of_dicts(
    list_of_dicts: Sequence[Mapping[str, Any]], device: Any = "cpu"
) -> dict[str, Any]:
    """Joins each key's lists, tuples, arrays or tensors on axis 0, within this process."""
    keys = dict.fromkeys(key for columns in list_of_dicts for key in columns)
    return {
        key: _joined(key, [columns.get(key) for columns in list_of_dicts], device) for key in keys
    }


def _joined(key: str, parts: list[Any], device: Any) -> Any:
    kind = type(parts[0])
    if any(type(part) is not kind for part in parts):
        found = ["missing" if part is None else type(part).__name__ for part in parts]
        raise Mismatch(f"key {key!r} must have one type in all dicts, and is {', '.join(found)}")
    if issubclass(kind, (list, tuple)):
        return kind(item for part in parts for item in part)
    if issubclass(kind, np.ndarray):
        return np.concatenate(parts)
    if hasattr(kind, "__torch_function__"):
        import torch

        return torch.cat([part.to(device) for part in parts])
    raise UnsupportedType(
        f"key {key!r}: only lists, tuples, arrays and tensors can be merged, not {kind.__name__}"
    )
