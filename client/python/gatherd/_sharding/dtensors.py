"""A DTensor means its global tensor. Each rank reports its shard, and the chief counts it once."""

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, distribute_tensor

from .shares import Group, Request, share

# For each way to combine a Partial's parts, the reducers that commute with it.
_COMMUTING = {
    "sum": ("mean", "sum", "rate"),
    "avg": ("mean", "sum", "rate"),
    "min": ("min",),
    "max": ("max",),
}


class Layout(NamedTuple):
    """Where a rank's local tensor stands in the global one."""

    # None on a rank that is not in the mesh.
    share: bytes | None
    shard: int
    shards: int
    copies: int
    partials: tuple[Partial, ...]
    mesh: "weakref.ref[DeviceMesh]"
    ranks: frozenset[int]
    # For the ranks of each larger mesh, the share as a part of that one.
    shares_within: dict[frozenset[int], bytes]
    # The shape of the mesh, which axes are split, and the arguments of `share` after the first.
    form: tuple[object, tuple[int, int, int, int]]

    def is_within(self, ranks: frozenset[int]) -> bool:
        return ranks in self.shares_within or self.ranks < ranks

    def share_within(self, ranks: frozenset[int]) -> bytes:
        if ranks not in self.shares_within:
            self.shares_within[ranks] = share((sorted(ranks), self.form[0]), *self.form[1])
        return self.shares_within[ranks]


_layouts: dict[tuple[int, tuple[Placement, ...]], Layout] = {}


def layout_of(tensor: DTensor) -> Layout:
    mesh, placements = tensor.device_mesh, tensor.placements
    layout = _layouts.get((id(mesh), placements))
    if layout is None or layout.mesh() is not mesh:
        if len(_layouts) >= 4096:
            _layouts.clear()
        layout = _layouts[id(mesh), placements] = _new_layout(mesh, placements)
    return layout


def _new_layout(mesh: DeviceMesh, placements: tuple[Placement, ...]) -> Layout:
    coordinate = mesh.get_coordinate()
    split = [
        axis
        for axis, size in enumerate(mesh.shape)
        if size > 1 and not placements[axis].is_replicate()
    ]
    shard = 0
    for axis in split:
        shard = shard * mesh.shape[axis] + (coordinate[axis] if coordinate else 0)
    shards = math.prod(mesh.shape[axis] for axis in split)
    partials = {axis: p for axis in split if isinstance(p := placements[axis], Partial)}
    summed, averaged = (
        math.prod(mesh.shape[axis] for axis, p in partials.items() if p.reduce_op == op)
        for op in ("sum", "avg")
    )
    numbers = shard, shards, summed, averaged
    return Layout(
        None if coordinate is None else share((mesh.mesh.tolist(), split), *numbers),
        shard,
        shards,
        mesh.size() // shards,
        tuple(partials.values()),
        weakref.ref(mesh),
        frozenset(mesh.mesh.reshape(-1).tolist()),
        {},
        ((tuple(mesh.shape), split), numbers),
    )


def local_of(tensor: DTensor) -> torch.Tensor:
    # to_local() goes through autograd, and takes 20 times as long.
    local = getattr(tensor, "_local_tensor", None)
    return tensor.to_local() if local is None else local


def _check(request: Request, layout: Layout) -> None:
    for partial in layout.partials:
        if type(partial) is Partial:
            works = request.reducer in _COMMUTING.get(partial.reduce_op, ())
        else:
            works = request.reducer == "norm" and getattr(partial, "norm_type", None) == 2
        if not works or (request.replicas > 1 and partial.reduce_op == "avg"):
            raise TypeError(
                f"the {request.reducer} of a DTensor that is {partial!r} cannot be had from its "
                "parts; call its full_tensor() on every rank, and report that from one rank of "
                "each mesh"
            )
    is_possible = (
        request.replicas % layout.copies == 0
        and request.replicas * layout.shards <= dist.get_world_size()
        if request.replicas > 1 and layout.shards > 1
        else True
    )
    if not is_possible:
        raise TypeError(
            f"replicas={request.replicas} is not the number of ranks that hold each of its "
            f"{layout.shards} shards; leave replicas out, and a DTensor counts once per mesh"
        )


def split_list(request: Request, tensors: Sequence[DTensor], has_others: bool) -> list[Group]:
    by_layout: dict[int, tuple[Layout, list[torch.Tensor]]] = {}
    for tensor in tensors:
        layout = layout_of(tensor)
        if (entry := by_layout.get(id(layout))) is None:
            _check(request, layout)
            entry = by_layout[id(layout)] = layout, []
        entry[1].append(local_of(tensor))
    layouts = [layout for layout, _ in by_layout.values() if layout.share is not None]
    if any(layout.shards > 1 for layout in layouts):
        kinds = {(layout.copies, len(layout.ranks)) for layout in layouts}
        if request.replicas > 1 and (has_others or len(kinds) > 1):
            raise TypeError(
                "one number of replicas cannot fit a list that mixes sharded and replicated "
                "tensors; leave replicas out, and pass each tensor from the ranks of one mesh only"
            )
    widest = max((layout.ranks for layout in layouts), key=len, default=frozenset())
    # The tensors of one share stand together, so that `same` numbers their elements in one run.
    by_share: dict[bytes, list[torch.Tensor]] = {}
    for layout, values in by_layout.values():
        if layout.share is None:
            continue
        # FSDP2 leaves what tensor parallelism does not split on the data-parallel mesh alone, and
        # each of those meshes has a copy.
        is_on_a_slice = len(layout.ranks) < len(widest) and layout.is_within(widest)
        packed = layout.share_within(widest) if is_on_a_slice else layout.share
        by_share.setdefault(packed, []).extend(values)
    return [
        Group(packed if request.replicas == 1 else None, values)
        for packed, values in by_share.items()
    ]


def split(request: Request, value: Any, weight: Any, where: Any) -> list[Group]:
    distributed = [item for item in (value, weight, where) if isinstance(item, DTensor)]
    if any(layout_of(item).partials for item in distributed if item is not value):
        raise TypeError(
            "a weight or where that is Partial has no value yet; pass its full_tensor()"
        )
    leader = next((item for item in distributed if layout_of(item).shards > 1), distributed[0])
    layout = layout_of(leader)
    _check(request, layout)
    if layout.share is None:
        return []
    if leader is not value and layout.shards == 1:
        return [Group(None, [value], *(_part_of(item, leader) for item in (weight, where)))]
    local, weight, where = (_part_of(item, leader) for item in (value, weight, where))
    if request.elementwise and any(
        isinstance(getattr(p, "dim", None), int) for p in leader.placements
    ):
        local, weight, where = _in_global_shape(leader, local, weight, where)
    return [Group(layout.share if request.replicas == 1 else None, [local], weight, where)]


def _splitting(leader: DTensor) -> list[Placement]:
    return [Replicate() if p.is_partial() else p for p in leader.placements]


def _shard_of(whole: torch.Tensor, leader: DTensor) -> torch.Tensor:
    mesh = leader.device_mesh
    return local_of(distribute_tensor(whole.detach(), mesh, _splitting(leader), src_data_rank=None))


def _part_of(operand: Any, leader: DTensor) -> Any:
    """What belongs to the leader's local tensor."""
    if isinstance(operand, DTensor):
        if operand is leader or (
            operand.device_mesh == leader.device_mesh
            and operand.shape == leader.shape
            and list(operand.placements) == _splitting(leader)
        ):
            return local_of(operand)
        if layout_of(operand).shards > 1:
            raise TypeError(
                "the value, weight and where are sharded differently; redistribute() them to the "
                "same placements"
            )
        operand = local_of(operand)
    shape = tuple(getattr(operand, "shape", ()))
    if shape == leader.shape and shape != local_of(leader).shape:
        return _shard_of(torch.as_tensor(operand), leader)
    return operand


def _in_global_shape(leader: DTensor, value: Any, weight: Any, where: Any) -> list[Any]:
    """With the elements of other shards masked out."""
    count, device, shape = leader.numel(), local_of(leader).device, local_of(leader).shape
    if count > 2**20:
        raise TypeError(f"an elementwise value has {count} elements; the limit is {2**20}")
    indices = _shard_of(torch.arange(count, device=device).view(leader.shape), leader).reshape(-1)

    def spread(local: torch.Tensor, name: str) -> torch.Tensor:
        if local.shape != shape:
            raise TypeError(f"{name} has the shape {list(local.shape)}, and must have the value's")
        whole = torch.zeros(count, dtype=local.dtype, device=device)
        whole[indices] = local.detach().reshape(-1)
        return whole.view(leader.shape)

    if isinstance(where, (type(None), int, float)):
        where = torch.full(shape, where != 0, device=device)
    mask = torch.as_tensor(where)
    return [
        spread(torch.as_tensor(value), "the value"),
        None if weight is None else spread(torch.as_tensor(weight), "weight"),
        spread(mask.expand(shape) if mask.ndim == 0 else mask, "where"),
    ]
