"""What `watch` needs to know of a model: its names without wrappers, and who holds what."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from .._arrays import is_dtensor
from .._native import owner_mark
from .._sharding import ddp
from .._sharding.shares import UNKNOWN_SHARDS, share

# The attribute under which each wrapper keeps what it wraps.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
_DATA_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class NamedModule(NamedTuple):
    """A module of the model, under the name that it has without wrappers."""

    name: str
    module: nn.Module

    def name_of(self, member: str) -> str:
        return f"{self.name}.{member}" if self.name else member


class Holding(NamedTuple):
    """This rank's part of a tensor."""

    local: torch.Tensor
    share: bytes | None
    # Says which model the key is of, and follows its name. See src/core/reduce/owners.h.
    owner: str
    # Names the ranks that should hold the same bits as each other, if there are any.
    copies: object = None
    replicas: int = 1


def modules_in(named: NamedModule, seen: set[int]) -> Iterator[NamedModule]:
    module = named.module
    if id(module) in seen:
        return
    seen.add(id(module))
    children = dict(module.named_children())
    wrapped = ("module",) if isinstance(module, _DATA_PARALLEL) else _WRAPPED
    if not any(name in children for name in wrapped):
        yield named
    for name, child in children.items():
        own_name = named.name if name in wrapped else named.name_of(name)
        yield from modules_in(NamedModule(own_name, child), seen)


def parameters_of(named: NamedModule) -> Iterator[tuple[str, torch.Tensor]]:
    for name, parameter in named.module.named_parameters(recurse=False):
        if not nn.parameter.is_lazy(parameter):
            yield named.name_of(name), parameter


def has_fsdp1(named: NamedModule) -> bool:
    """It may lie above the model that is watched, so this looks for its flag on the parameters."""
    members = named.module.parameters(recurse=False)
    return any(getattr(member, "_fsdp_flattened", False) for member in members)


# Ranks that have one model hold copies of a parameter, or of their shard of it.
_WHOLE = share("parameter")
_WHOLE_IF_EQUAL = share("parameter", shards=UNKNOWN_SHARDS)


class Holdings:
    """Finds this rank's part of a model's tensors, and which other ranks have the same model."""

    def __init__(self, modules: list[NamedModule], world_size: int, number: int) -> None:
        """`number` tells the models of one rank apart."""
        self._world_size = world_size
        # Where nothing says who else has the model, the chief compares the ranks' weights.
        self.open_owner = f"{owner_mark}?{number}" if world_size > 1 else ""
        self._known: dict[object, tuple[bytes, str, object]] = {}
        self._ddp_of = {
            id(parameter): (module, copies)
            for module, copies in ddp.modules()
            for alike in copies.by_size.values()
            for parameter in alike.parameters
        }
        parameters = [parameter for named in modules for _, parameter in parameters_of(named)]
        meshes = {_layout_of(p).ranks for p in parameters if is_dtensor(type(p))}
        groups = {self._ddp_of[id(p)][1].ranks for p in parameters if id(p) in self._ddp_of}
        self._has_dtensors = bool(meshes)
        holders = sorted([*map(sorted, meshes), *map(sorted, groups)])
        self._widest = frozenset(max(holders, key=len, default=()))
        self.owner = self._owner_of(self._widest) if self._widest else self.open_owner

    def _owner_of(self, ranks: frozenset[int]) -> str:
        ranks = self._widest if ranks <= self._widest else ranks
        if len(ranks) >= self._world_size:
            return ""
        digest = hashlib.blake2b(repr(sorted(ranks)).encode(), digest_size=6)
        return owner_mark + digest.hexdigest()

    def of(self, tensor: torch.Tensor, parameter: torch.Tensor) -> Holding | None:
        """For a parameter or its gradient. None if no part of it can be told here."""
        if is_dtensor(type(tensor)):
            from .._sharding.dtensors import local_of

            layout = _layout_of(tensor)
            if layout.share is None or layout.partials:
                return None
            if layout.share not in self._known:
                self._known[layout.share] = (
                    share("parameter", layout.shard, layout.shards),
                    self._owner_of(layout.ranks),
                    layout.share if layout.copies > 1 else None,
                )
            return Holding(local_of(tensor), *self._known[layout.share])  # type: ignore[arg-type]
        wrapper, copies = self._ddp_of.get(id(parameter), (None, None))
        may_differ = tensor is not parameter and (wrapper is None or bool(wrapper._comm_hooks))
        its_share = _WHOLE_IF_EQUAL if may_differ and self._world_size > 1 else _WHOLE
        if copies is None:
            # PyTorch treats a plain tensor among DTensors as a replicated one.
            return Holding(tensor, its_share, self.owner if self._has_dtensors else self.open_owner)
        if id(copies) not in self._known:
            holders = share(copies.ranks) if len(copies.ranks) > 1 else None
            self._known[id(copies)] = _WHOLE, self._owner_of(frozenset(copies.ranks)), holders
        return Holding(tensor, its_share, *self._known[id(copies)][1:])


def _layout_of(tensor: Any) -> Any:
    from .._sharding.dtensors import layout_of

    return layout_of(tensor)
