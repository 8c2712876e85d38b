"""Tells whether a leaf's output is a shard or a copy, on ranks that split a model's tensors."""

import inspect
import math
from typing import Any

import torch
from torch import nn

from .._sharding.shares import UNKNOWN_SHARDS, share
from .model_layout import Holding, NamedModule, parameters_of


def copies_in(placements: Any, mesh: Any) -> int:
    """How many ranks hold each element."""
    return math.prod([mesh.size(axis) for axis, p in enumerate(placements) if p.is_replicate()])


class OutputLayouts:
    """Ranks that split a model by tensor parallelism see the same batch. A plain output there does
    not say whether it is a shard, but the style of its leaf, or of the leaf before it, may."""

    def __init__(self, modules: list[NamedModule], leaves: dict[str, nn.Module]) -> None:
        peers = _peers_with_the_same_batch(modules)
        self._undeclared = share(("activation", peers), shards=UNKNOWN_SHARDS) if peers else None
        self._declared = {name: _declared_copies(leaf) for name, leaf in leaves.items() if peers}
        self._is_bare = {name: not list(leaf.parameters()) for name, leaf in leaves.items()}
        self._last: tuple[int, torch.Size] = 0, torch.Size()

    @property
    def is_split(self) -> bool:
        return self._undeclared is not None

    def of(self, name: str, output: torch.Tensor, copies: int, owner: str) -> Holding:
        """For each leaf, in the order in which they run. `copies` is 0 unless the output says."""
        if not self.is_split:
            return Holding(output, None, owner)
        copies = copies or self._declared[name]
        last_copies, last_shape = self._last
        # As an activation function or dropout does. A leaf with parameters works on no shard.
        if not copies and output.shape == last_shape and (last_copies > 1 or self._is_bare[name]):
            copies = last_copies
        self._last = copies, output.shape
        if not copies:
            return Holding(output, self._undeclared, owner)
        return Holding(output, None, owner, replicas=copies)


def _declared_copies(leaf: nn.Module) -> int:
    """0 if it has no style. A style keeps its layouts only in the hook that applies them."""
    for hook in reversed(leaf._forward_hooks.values()):
        closure = inspect.getclosurevars(hook).nonlocals if inspect.isfunction(hook) else {}
        mesh, prepare = closure.get("device_mesh"), closure.get("output_fn")
        for argument in getattr(prepare, "args", ()):
            if isinstance(argument, tuple) and all(hasattr(p, "is_replicate") for p in argument):
                return 0 if any(p.is_partial() for p in argument) else copies_in(argument, mesh)
        if "SequenceParallel" in getattr(getattr(prepare, "func", None), "__qualname__", ""):
            return 1
    return 0


def _peers_with_the_same_batch(modules: list[NamedModule]) -> list[int]:
    """Empty if there are none but this rank."""
    sharded_over = _data_parallel_groups(modules)
    meshes = {
        id(mesh): mesh
        for named in modules
        for _, parameter in parameters_of(named)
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
    return sorted(peers) if len(peers) > 1 else []


def _data_parallel_groups(modules: list[NamedModule]) -> list[set[int]]:
    """The ranks over which FSDP2 shards or replicates. It has no public way to ask; without the
    private one, its ranks are compared too, which matters only if they see the same batch."""
    meshes = {}
    for named in modules:
        state = getattr(named.module, "_get_fsdp_state", lambda: None)()
        groups = getattr(state, "_fsdp_param_groups", None) or [
            getattr(state, "_fsdp_param_group", None)
        ]
        for group in groups:
            if (mesh := getattr(getattr(group, "mesh_info", None), "mesh", None)) is not None:
                meshes[id(mesh)] = mesh
    return [set(mesh.mesh.reshape(-1).tolist()) for mesh in meshes.values()]
