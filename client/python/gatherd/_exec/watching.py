"""`--watch`: per-layer statistics of the module that holds the first optimizer's parameters."""

import gc
import os
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native
from .._metrics import Accumulator
from .._secrets import redacted
from . import rank


@dataclass
class _State:
    every: int
    #: The model and the optimizer own it, by their hooks.
    watch: "weakref.ref[Any] | None" = None
    optimizer: "weakref.ref[Any] | None" = None
    world_size: int = 0
    is_confirmed: bool = False
    carried: list[Accumulator] = field(default_factory=list)


_state = _State(int(os.environ.get("GATHERD_EXEC_WATCH", "0")))


def prepare(optimizer: Any) -> None:
    """For a new optimizer: the first forward pass is watched too, and comes before any step."""
    if _state.every and not (_state.optimizer and _state.optimizer()):
        _state.is_confirmed = False
        _start(optimizer)


def confirm(optimizer: Any) -> None:
    """For a step: it shows which optimizer is the first, and by then the job's size is known."""
    if not _state.every or (_state.is_confirmed and _state.optimizer and _state.optimizer()):
        return
    is_watched = _state.optimizer and _state.optimizer() is optimizer
    if not is_watched or _state.world_size != _world_size():
        _start(optimizer)
    _state.is_confirmed = True


def take() -> list[Accumulator]:
    carried, _state.carried = _state.carried, []
    return carried


def _world_size() -> int:
    return (rank.placement() or (0, 1))[1]


def _carry(watch: object, batches: list[Accumulator]) -> None:
    _state.carried = batches


def _start(optimizer: Any) -> None:
    from .._watch.watch import Watch

    if earlier := _state.watch and _state.watch():
        earlier.remove()
    _state.optimizer, _state.world_size = weakref.ref(optimizer), _world_size()
    try:
        model = _holder_of(optimizer)
        watch = Watch(_carry, model, optimizer, _state.every, None, False, _state.world_size, [])
        _state.watch = weakref.ref(watch)
    except Exception as error:
        _state.every = 0
        _native.warn(f"--watch is off: {redacted(str(error))!a}")


def _holder_of(optimizer: Any) -> torch.nn.Module:
    """Of the modules with most of its parameters, one with the fewest others, and the outermost."""
    wanted = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}

    def fitness(module: torch.nn.Module) -> tuple[int, int, int]:
        own = {id(parameter) for parameter in module.parameters()}
        return len(own & wanted), -len(own - wanted), len(list(module.modules()))

    # `isinstance` would wake lazy proxies, and a module that is being built has no parameters yet.
    modules = [one for one in gc.get_objects() if issubclass(type(one), torch.nn.Module)]
    best = max((one for one in modules if "_modules" in vars(one)), key=fitness, default=None)
    if best is None or not fitness(best)[0]:
        raise LookupError("no module holds the first optimizer's parameters")
    return best  # type: ignore[no-any-return]
