"""What `watch` needs to know of a model: its names without wrappers, and who holds what."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from .._arrays import is_dtensor
from .._pieces import UNKNOWN_SHARDS, share

# The attribute under which each wrapper keeps what it wraps.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_DATA_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class Place(NamedTuple):
    """A module of the model, under the name that it has without wrappers."""

    name: str
    module: nn.Module
    # The nearest DistributedDataParallel and FullyShardedDataParallel above it.
    ddp: Any = None
    fsdp1: Any = None

    def name_of(self, member: str) -> str:
        return f"{self.name}.{member}" if self.name else member


class Holding(NamedTuple):
    """This rank's part of a parameter or a gradient."""

    local: torch.Tensor
    share: bytes
    # Names the ranks that should hold the same bits as each other, if there are any.
    copies: object = None


def places_in(place: Place, seen: set[int]) -> Iterator[Place]:
    module = place.module
    if id(module) in seen:
        return
    seen.add(id(module))
    if isinstance(module, nn.parallel.DistributedDataParallel):
        place = place._replace(ddp=module)
    children = dict(module.named_children())
    if "_fsdp_wrapped_module" in children:
        place = place._replace(fsdp1=module)
    wrapped = ("module",) if isinstance(module, _DATA_PARALLEL) else _WRAPPED
    if not any(name in children for name in wrapped):
        yield place
    for name, child in children.items():
        own_name = place.name if name in wrapped else place.name_of(name)
        yield from places_in(place._replace(name=own_name, module=child), seen)


def parameters_of(place: Place) -> Iterator[tuple[str, torch.Tensor]]:
    for name, parameter in place.module.named_parameters(recurse=False):
        if not nn.parameter.is_lazy(parameter):
            yield place.name_of(name), parameter


# Ranks that have a parameter of one name hold copies of it, or of their shard of it.
_WHOLE = share("parameter")


class Holdings:
    """Finds this rank's part of tensors. It remembers what tensors have in common."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[bytes, object]] = {}

    def of(self, tensor: torch.Tensor, place: Place) -> Holding | None:
        """None for a tensor of which no part can be told here."""
        if is_dtensor(type(tensor)):
            from ._dtensor import layout_of, local_of

            layout = layout_of(tensor)  # type: ignore[arg-type]
            if layout.share is None or layout.partials:
                return None
            if layout.share not in self._known:
                copies = layout.share if layout.copies > 1 else None
                self._known[layout.share] = share("parameter", layout.shard, layout.shards), copies
            return Holding(local_of(tensor), *self._known[layout.share])  # type: ignore[arg-type]
        if place.ddp is None:
            return Holding(tensor, _WHOLE)
        group = place.ddp.process_group
        if group not in self._known:
            ranks = dist.get_process_group_ranks(group)
            self._known[group] = _WHOLE, share(ranks) if len(ranks) > 1 else None
        return Holding(tensor, *self._known[group])


def activation_share(places: list[Place]) -> bytes | None:
    """Ranks that split a model by tensor parallelism see the same batch. There an output is either
    a shard or a copy, and a plain tensor does not say which, so the chief compares them."""
    sharded_over = _data_parallel_groups(places)
    meshes = {
        id(mesh): mesh
        for place in places
        for _, parameter in parameters_of(place)
        if (mesh := getattr(parameter, "device_mesh", None)) is not None
    }
    peers: set[int] = set()
    for mesh in meshes.values():
        if (coordinate := mesh.get_coordinate()) is None:
            continue
        index: list[Any] = list(coordinate)
        for axis in range(mesh.ndim):
            along = mesh.mesh[(*coordinate[:axis], slice(None), *coordinate[axis + 1 :])].tolist()
            if not any(set(along) <= group for group in sharded_over):
                index[axis] = slice(None)
        peers.update(mesh.mesh[tuple(index)].reshape(-1).tolist())
    return share(("activation", sorted(peers)), shards=UNKNOWN_SHARDS) if len(peers) > 1 else None


def _data_parallel_groups(places: list[Place]) -> list[set[int]]:
    """The ranks over which FSDP2 shards or replicates. It has no public way to ask; without the
    private one, its ranks are compared too, which matters only if they see the same batch."""
    meshes = {}
    for place in places:
        state = getattr(place.module, "_get_fsdp_state", lambda: None)()
        groups = getattr(state, "_fsdp_param_groups", None) or [
            getattr(state, "_fsdp_param_group", None)
        ]
        for group in groups:
            if (mesh := getattr(getattr(group, "mesh_info", None), "mesh", None)) is not None:
                meshes[id(mesh)] = mesh
    return [set(mesh.mesh.reshape(-1).tolist()) for mesh in meshes.values()]
