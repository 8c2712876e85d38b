"""Knows the tensors of which DistributedDataParallel keeps a copy on each rank.

They carry no mark, so they are told by their addresses. Imported once a PyTorch tensor is read.
"""

import gc
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import _native
from ._arrays import is_wrapper
from ._pieces import UNKNOWN_SHARDS, share


class Copies(NamedTuple):
    """What one DDP module replicates."""

    ranks: tuple[int, ...]
    parameters_by_size: dict[int, list[torch.Tensor]]
    # That of a DTensor that is Replicate() on those ranks.
    parameter_share: bytes
    # No flag says whether the last backward pass has averaged the gradients, or a communication
    # hook has left them apart. So they are copies if the chief finds the ranks' results equal.
    gradient_share: bytes
    # That of gradients under no_sync, which only this rank has.
    own_share: bytes


# None for a module that was still being made at the last look.
_modules: "weakref.WeakKeyDictionary[Any, Copies | None]" = weakref.WeakKeyDictionary()


def _note(module: Any, *_: object) -> None:
    if issubclass(type(module), DistributedDataParallel):
        _modules[module] = None
        _native.forget_ddp_sizes()


def _with_subclasses(cls: type) -> list[type]:
    return [cls, *(found for child in cls.__subclasses__() for found in _with_subclasses(child))]


def _copies_of(module: Any) -> Copies | None:
    if not hasattr(module, "_module_parameters") or not hasattr(module, "process_group"):
        return None
    ranks = sorted(dist.get_process_group_ranks(module.process_group))
    by_size = defaultdict(list)
    for parameter in (*module._module_parameters, *module._delay_all_reduce_params):
        if not is_wrapper(type(parameter)):
            by_size[parameter.numel()].append(parameter)
    return Copies(
        tuple(ranks),
        dict(by_size),
        share((ranks, [])),
        share(("gradients", ranks), shards=UNKNOWN_SHARDS),
        share(([dist.get_rank()], [])),
    )


def modules() -> Iterator[tuple[Any, Copies]]:
    for module, copies in list(_modules.items()):
        try:
            copies = _modules[module] = copies or _copies_of(module)
        except (KeyError, ValueError):
            # Its process group has been destroyed.
            del _modules[module]
            continue
        if copies:
            yield module, copies


def sizes() -> set[int]:
    return {size for _, copies in modules() for size in copies.parameters_by_size}


def tensors_of_size(size: int) -> dict[int, tuple[bytes, int]]:
    """By address: each one's share, and a number that stands for it."""
    found = {}
    for module, copies in modules():
        in_no_sync = not module.require_backward_grad_sync
        gradient_share = copies.own_share if in_no_sync else copies.gradient_share
        for parameter in copies.parameters_by_size.get(size, ()):
            found[parameter.data_ptr()] = copies.parameter_share, id(parameter)
            if (gradient := parameter.grad) is not None and not gradient.is_sparse:
                found[gradient.data_ptr()] = gradient_share, id(parameter) + 1
    return found


def _begin() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_note)
    if dist.is_available() and dist.is_initialized():
        for earlier in gc.get_referrers(*_with_subclasses(DistributedDataParallel)):
            _note(earlier)


_begin()
