"""Joins the states of one TorchMetrics metric. All that reads its private state is here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torchmetrics import Metric
from torchmetrics.regression import NormalizedRootMeanSquaredError
from torchmetrics.utilities.data import dim_zero_cat, dim_zero_mean, dim_zero_sum

from .._errors import UnsupportedType

# What `compute` reads or changes besides the states. TorchMetrics has no public way to set them.
_BOOKKEEPING = ("_computed", "_to_sync", "_update_count")


class Snapshot(NamedTuple):
    #: 0 only if the states are untouched. Some metrics count no updates, nor does loading states.
    updates: int
    states: dict[str, Any]
    #: Tensors that are no states. `compute` may need one that the first update makes.
    others: dict[str, torch.Tensor]


def require_readable(part: Metric) -> None:
    for name in ("_reductions", "_defaults", *_BOOKKEEPING):
        if not hasattr(part, name):
            raise UnsupportedType(
                f"cannot read a {type(part).__name__}: this version of TorchMetrics has no {name}"
            )


def state_names(part: Metric) -> list[str]:
    return sorted(part._reductions)


def snapshot_of(part: Metric) -> Snapshot:
    states = {key: getattr(part, key) for key in part._reductions}
    updates = part.update_count or int(
        not all(_is_equal(state, part._defaults[key]) for key, state in states.items())
    )
    others = {
        key: value
        for key, value in vars(part).items()
        if isinstance(value, torch.Tensor) and key not in states and not key.startswith("_")
    }
    return Snapshot(updates, states, others)


def _is_equal(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and bool(
            ((a == (b := b.to(a.device))) | (a != a) & (b != b)).all()
        )
    return isinstance(a, list) and isinstance(b, list) and not a and not b


def load(part: Metric, snapshots: list[Snapshot]) -> None:
    # An untouched state may have another shape, and would count in a mean.
    used = [snapshot for snapshot in snapshots if snapshot.updates > 0] or snapshots[:1]
    pieces = {
        key: [_moved(snapshot.states[key], part.device) for snapshot in used]
        for key in part._reductions
    }
    if len(used) == 1:
        joined = {key: own for key, (own,) in pieces.items()}
    elif isinstance(part, NormalizedRootMeanSquaredError):
        joined = _joined_spreads({key: torch.stack(some) for key, some in pieces.items()})
    else:
        is_even = len({snapshot.updates for snapshot in used}) == 1
        joined = {key: _joined(part, key, some, is_even) for key, some in pieces.items()}
    for key, other in used[0].others.items():
        if getattr(part, key, None) is None:
            joined[key] = other.to(part.device)
    for key, state in joined.items():
        setattr(part, key, state)
    part._computed = None
    part._to_sync = False
    part._update_count = sum(snapshot.updates for snapshot in snapshots)


def _joined(part: Metric, key: str, pieces: list[Any], is_even: bool) -> Any:
    def refusal(why: str) -> UnsupportedType:
        return UnsupportedType(f"cannot merge {type(part).__name__}: its state {key!r} {why}")

    reduction = part._reductions[key]
    if all(isinstance(piece, list) for piece in pieces):
        return [item for piece in pieces for item in piece]
    if not all(isinstance(piece, torch.Tensor) for piece in pieces):
        raise refusal("is not a tensor or a list on every rank")
    if reduction is dim_zero_cat:
        return dim_zero_cat(pieces)
    if len({piece.shape for piece in pieces}) > 1:
        raise refusal("has different shapes on the ranks")
    if reduction is dim_zero_mean and all(_is_equal(piece, pieces[0]) for piece in pieces):
        return pieces[0]
    if reduction is dim_zero_mean and not is_even:
        raise refusal("is a mean with no weight, and the ranks had different numbers of batches")
    stacked = torch.stack(pieces)
    default = part._defaults[key]
    if reduction is dim_zero_sum and isinstance(default, torch.Tensor) and default.any():
        # One process would have started from it once.
        return stacked.sum(0) - (len(pieces) - 1) * default.to(stacked.device)
    return reduction(stacked) if callable(reduction) else stacked


def _joined_spreads(states: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Its own way to join ranks is wrong for a deviation, and for more than two."""
    joined = {key: stacked.sum(0) for key, stacked in states.items()}
    counts, means = states["total"], states["mean_val"]
    joined["mean_val"] = (counts * means).sum(0) / joined["total"]
    joined["var_val"] += (counts * (means - joined["mean_val"]) ** 2).sum(0)
    return joined | {"min_val": states["min_val"].amin(0), "max_val": states["max_val"].amax(0)}


def _moved(state: Any, device: torch.device) -> Any:
    if isinstance(state, list):
        return [_moved(item, device) for item in state]
    return state.to(device) if isinstance(state, torch.Tensor) else state


@contextmanager
def restored_afterwards(parts: list[Metric]) -> Iterator[None]:
    """What `compute` keeps in other attributes stays, such as a `MinMaxMetric`'s extremes."""
    saved = [dict(vars(part)) for part in parts]
    try:
        yield
    finally:
        for part, before in zip(parts, saved, strict=True):
            attributes = vars(part)
            for key in attributes.keys() - before.keys():
                del attributes[key]
            for key, value in before.items():
                if value is None or key in part._reductions or key in _BOOKKEEPING:
                    attributes[key] = value
