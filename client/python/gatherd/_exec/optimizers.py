"""What is known of each optimizer: how many steps it has made, also before it was restored."""

import sys
import time
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from . import watching
from .early.observing import Observation


@dataclass(eq=False)
class Known:
    optimizer: "weakref.ref[Any]"
    #: By `time.monotonic`, as is the next.
    created: float = field(default_factory=time.monotonic)
    ready: float = field(default_factory=time.monotonic)
    #: Where its count begins, if that has been set since its last step.
    restored_count: int | None = None
    is_restored_with_no_count: bool = False
    has_stepped: bool = False
    #: It steps inside another's step, or on the loss of another, so no row need wait for it.
    has_no_own_loss: bool = False


_known: "weakref.WeakKeyDictionary[Any, Known]" = weakref.WeakKeyDictionary()


def known(optimizer: Any) -> Known:
    found = _known.get(optimizer)
    if found is None:
        found = _known[optimizer] = Known(weakref.ref(optimizer))
    return found


def may_another_have_a_loss(first: Known) -> bool:
    return len(_known) > 1 and any(
        one is not first and not one.has_no_own_loss for one in list(_known.values())
    )


def on_creation(optimizer: Any, *_: Any, **__: Any) -> Observation:
    yield
    known(optimizer)
    watching.prepare(optimizer)


def on_load(optimizer: Any, *_: Any, **__: Any) -> Observation:
    yield
    if _is_being_wrapped():
        return
    own = known(optimizer)
    own.ready = time.monotonic()
    # Loading has just copied the state to the device, so this wait for it costs nothing more.
    own.restored_count = count_of(optimizer, may_wait=True)
    own.is_restored_with_no_count = own.restored_count is None and not own.has_stepped


def _is_being_wrapped() -> bool:
    """Accelerate's optimizer saves and loads the one that it wraps, to move it to the device."""
    frame = sys._getframe().f_back
    while frame:
        if frame.f_code.co_name == "__init__":
            return issubclass(type(frame.f_locals.get("self")), torch.optim.Optimizer)
        frame = frame.f_back
    return False


def count_of(optimizer: Any, *, may_wait: bool) -> int | None:
    """A parameter that had no gradient at times has a lower count than the others."""
    # ZeroRedundancyOptimizer keeps its state in `optim`.
    inner = vars(optimizer).get("optim")
    holder = inner if isinstance(inner, torch.optim.Optimizer) else optimizer
    entries = (*holder.state.values(), *holder.param_groups)
    counts = [entry["step"] for entry in entries if isinstance(entry, dict) and "step" in entry]
    readable = (
        int(count)
        for count in counts
        if isinstance(count, int | float)
        or (isinstance(count, torch.Tensor) and count.numel() == 1 and (may_wait or count.is_cpu))
    )
    return max(readable, default=None)
