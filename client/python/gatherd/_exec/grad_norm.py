"""Makes a metric of what `clip_grad_norm_` has returned."""

import math
from typing import Any

import torch

from .. import _metrics


def metric_of_norm(norm: Any) -> Any:
    """None if the whole norm cannot be known without communication."""
    if not isinstance(norm, torch.Tensor):
        return None
    # A copy, as the script may write over its own.
    own = getattr(norm, "_local_tensor", norm).detach()
    own = own.to(torch.promote_types(own.dtype, torch.float32), copy=True)
    # Under FSDP2 it is a DTensor, in which each rank has only the norm of its own shards.
    placements = getattr(norm, "placements", ())
    axes = [axis for axis, placement in enumerate(placements) if placement.is_partial()]
    if not axes:
        return own
    kinds = {getattr(placements[axis], "norm_type", placements[axis].reduce_op) for axis in axes}
    shards = math.prod(norm.device_mesh.shape[axis] for axis in axes)  # type: ignore[attr-defined]
    if kinds == {2}:
        return _metrics.mean(own.square() * shards, then="sqrt")
    if kinds in ({1}, {"sum"}):
        return own * shards
    return _metrics.max(own) if kinds in ({math.inf}, {"max"}) else None
