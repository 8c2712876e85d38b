"""A JAX array on several devices or hosts means the global array."""

from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .shares import Group, Request, share

Bounds = tuple[tuple[int, int], ...]


def split(request: Request, value: Any, weight: Any, where: Any) -> list[Group]:
    operands = value, weight, where
    spread = [item for item in operands if _is_spread(item)]
    if not spread:
        return [Group(None, [value], weight, where)]
    if any(getattr(getattr(item.sharding, "spec", None), "unreduced", None) for item in spread):
        raise TypeError("an unreduced JAX array has no value yet; reshard it first")
    leader = next((item for item in spread if not item.is_fully_replicated), spread[0])
    is_global = not leader.is_fully_addressable and request.replicas == 1
    if leader is not value and leader.is_fully_replicated:
        is_global = False
    shares = _shares(leader) if is_global else {}
    # The first device of this process that has each shard.
    shards = {
        _bounds(shard.index, leader.shape): shard for shard in leader.addressable_shards[::-1]
    }
    groups = []
    for bounds, shard in sorted(shards.items()):
        parts = [_part_of(item, leader, shard) for item in operands]
        if request.elementwise and not leader.is_fully_replicated:
            parts = _in_global_shape(bounds, leader.shape, *parts)
        groups.append(Group(shares.get(bounds), parts[:1], *parts[1:]))
    return groups


def _is_spread(item: Any) -> bool:
    return isinstance(item, jax.Array) and (
        len(item.sharding.device_set) > 1 or not item.is_fully_addressable
    )


def _bounds(index: Any, shape: tuple[int, ...]) -> Bounds:
    return tuple(part.indices(extent)[:2] for part, extent in zip(index, shape, strict=True))


def _shares(array: Any) -> dict[Bounds, bytes]:
    held = {
        (_bounds(index, array.shape), device.process_index)
        for device, index in array.sharding.devices_indices_map(array.shape).items()
    }
    processes = sorted({process for _, process in held})
    # Shards that different numbers of processes hold are counted apart.
    alike: dict[int, list[Bounds]] = {}
    for bounds, holders in sorted(Counter(bounds for bounds, _ in held).items()):
        alike.setdefault(holders, []).append(bounds)
    shares = {}
    for shards in alike.values():
        numbers = {bounds: number for number, bounds in enumerate(shards)}
        layout = processes, sorted((numbers[b], process) for b, process in held if b in numbers)
        for bounds, process in held:
            if process == jax.process_index() and bounds in numbers:
                shares[bounds] = share(layout, numbers[bounds], len(shards))
    return shares


def _part_of(operand: Any, leader: jax.Array, shard: Any) -> Any:
    if operand is leader:
        return shard.data
    if _is_spread(operand):
        beside = {own.device: own for own in operand.addressable_shards}.get(shard.device)
        if beside is not None and operand.shape == leader.shape and beside.index == shard.index:
            return beside.data
        if beside is None or not operand.is_fully_replicated:
            raise TypeError(
                "the value, weight and where are sharded differently; give them one sharding"
            )
        operand = beside.data
    if isinstance(operand, (list, tuple)):
        operand = np.asarray(operand)
    if leader.is_fully_replicated or not getattr(operand, "shape", ()):
        return operand
    if operand.shape != leader.shape:
        raise TypeError(f"the shapes {list(operand.shape)} and {list(leader.shape)} must be equal")
    part = operand[shard.index]
    return part if shard.device.platform == "cpu" else jax.device_put(part, shard.device)


def _in_global_shape(
    bounds: Bounds, shape: tuple[int, ...], value: Any, weight: Any, where: Any
) -> list[Any]:
    """With the elements of other shards masked out."""
    padding = [(start, extent - end) for (start, end), extent in zip(bounds, shape, strict=True)]
    mask = jnp.ones_like(value, dtype=bool) & (where is None or where != 0)
    return [None if part is None else jnp.pad(part, padding) for part in (value, weight, mask)]
