"""Knows the tensors of which DistributedDataParallel keeps a copy on each rank.

They look like any others, so they are told by their addresses. Imported once a tensor is read.
"""

import gc
import struct
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .. import _native
from .._arrays import is_wrapper
from .shares import UNKNOWN_SHARDS, share


@dataclass
class OfSize:
    """A module's parameters with one number of elements. The other lists have, for each, a share
    and then 8 bytes that stand for the tensor."""

    module: "weakref.ref[Any]"
    parameters: list[torch.Tensor]
    # The share is that of a DTensor that is Replicate() on the module's ranks.
    as_parameters: list[bytes]
    # No flag says whether the last backward pass has averaged the gradients, or a communication
    # hook has left them apart. So they are copies if the chief finds the ranks' results equal.
    as_gradients: list[bytes]
    as_gradients_under_no_sync: list[bytes]

    def as_gradients_now(self) -> list[bytes]:
        syncs = getattr(self.module(), "require_backward_grad_sync", True)
        return self.as_gradients if syncs else self.as_gradients_under_no_sync


class Copies(NamedTuple):
    """What one DDP module replicates."""

    ranks: tuple[int, ...]
    by_size: dict[int, OfSize]


# None for a module that was still being made at the last look.
_modules: "weakref.WeakKeyDictionary[Any, Copies | None]" = weakref.WeakKeyDictionary()
# As of the last `sizes`. To go through the modules would be most of the cost of a call.
_by_size: "dict[int, list[weakref.ref[OfSize]]]" = {}


def _note(module: Any, *_: object) -> None:
    if issubclass(type(module), DistributedDataParallel):
        _modules[module] = None
        _native.forget_ddp_sizes()


def _with_subclasses(cls: Any) -> list[type]:
    return [cls, *(found for child in cls.__subclasses__() for found in _with_subclasses(child))]


def _copies_of(module: Any) -> Copies | None:
    if not hasattr(module, "_module_parameters") or not hasattr(module, "process_group"):
        return None
    ranks = sorted(dist.get_process_group_ranks(module.process_group))
    by_size = defaultdict(list)
    for parameter in (*module._module_parameters, *module._delay_all_reduce_params):
        if not is_wrapper(type(parameter)):
            by_size[parameter.numel()].append(parameter)
    shares = (
        share((ranks, [])),
        share(("gradients", ranks), shards=UNKNOWN_SHARDS),
        share(([dist.get_rank()], [])),
    )

    def of_size(parameters: list[torch.Tensor]) -> OfSize:
        facts = (
            [its_share + struct.pack("<Q", id(p) + is_gradient) for p in parameters]
            for its_share, is_gradient in zip(shares, (False, True, True), strict=True)
        )
        return OfSize(weakref.ref(module), parameters, *facts)

    return Copies(tuple(ranks), {size: of_size(alike) for size, alike in by_size.items()})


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


def sizes() -> list[int]:
    global _by_size
    found = defaultdict(list)
    for _, copies in modules():
        for size, alike in copies.by_size.items():
            found[size].append(weakref.ref(alike))
    _by_size = found
    return list(found)


def _of_size(size: int) -> list[OfSize]:
    return [alike for reference in _by_size.get(size, ()) if (alike := reference())]


def gradients_by_id(size: int) -> dict[int, bytes]:
    return {
        id(parameter.grad): facts
        for alike in _of_size(size)
        for parameter, facts in zip(alike.parameters, alike.as_gradients_now(), strict=True)
    }


def tensors_by_address(size: int) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    for alike in _of_size(size):
        found.update(
            zip(map(torch.Tensor.data_ptr, alike.parameters), alike.as_parameters, strict=True)
        )
        for parameter, facts in zip(alike.parameters, alike.as_gradients_now(), strict=True):
            if (gradient := parameter.grad) is not None and not gradient.is_sparse:
                found[gradient.data_ptr()] = facts
    return found


def _begin() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_note)
    if dist.is_available() and dist.is_initialized():
        for earlier in gc.get_referrers(*_with_subclasses(DistributedDataParallel)):
            _note(earlier)


_begin()
