"""Splits lists and distributed tensors for the native module. Imported on first use."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._arrays import is_collection, is_dtensor, is_jax, is_torch
from ._sharding.shares import Group, Groups, Request

_DEEPEST = 16
_NUMBERS = (int, float, np.generic)


def split(
    reducer: str, value: Any, weight: Any, where: Any, replicas: int, elementwise: bool
) -> list[Group]:
    if isinstance(value, Groups):
        return value
    request = Request(reducer, replicas, elementwise)
    has_options = weight is not None or where is not None
    if is_collection(type(value)):
        value = list(value)
    if not isinstance(value, (list, tuple)):
        return _split_tensor(request, value, weight, where)
    # The lists of a norm may differ in length.
    is_nested_norm = reducer == "norm" and any(isinstance(item, (list, tuple)) for item in value)
    if not _has_tensors(value) and (has_options or not is_nested_norm):
        return [_numbers(value, weight, where)]
    if elementwise:
        return _split_tensor(request, *map(_stacked, (value, weight, where)))
    if not has_options:
        return _split_list(request, value)
    options = (_for_each(value, weight, "weight"), _for_each(value, where, "where"))
    return [
        group
        for item, *its_options in zip(value, *options, strict=True)
        if item is not None
        for group in _split_tensor(request, item, *its_options)
    ]


def _numbers(value: Sequence[Any], weight: Any, where: Any) -> Group:
    """A list of numbers, in which None is no element."""
    array = np.asarray(value)
    if array.dtype != object:
        return Group(None, [array if array.dtype.kind in "biuf" else value], weight, where)
    absent = np.frompyfunc(lambda item: item is None, 1, 1)(array).astype(bool)

    def filled(items: Any) -> Any:
        if not isinstance(items, (list, tuple)) or np.shape(items) != absent.shape:
            return items
        # False gets the type of the other numbers.
        return np.where(absent, False, np.asarray(items, object)).tolist()

    mask = np.asarray(True if where is None else filled(where))
    fits = mask.shape in ((), absent.shape)
    return Group(None, [filled(value)], filled(weight), ~absent & (mask != 0) if fits else where)


def _has_tensors(items: Sequence[Any], depth: int = 0) -> bool:
    if depth == _DEEPEST:
        raise TypeError(f"lists are nested more than {_DEEPEST} deep")
    kinds = {kind for kind in set(map(type, items)) if not issubclass(kind, _NUMBERS)}
    if any(hasattr(kind, "shape") or hasattr(kind, "__dlpack__") for kind in kinds):
        return True
    if any(hasattr(kind, "__cuda_array_interface__") for kind in kinds):
        return True
    return bool(kinds) and any(
        _has_tensors(item, depth + 1) for item in items if isinstance(item, (list, tuple))
    )


def _leaves(items: Sequence[Any], depth: int = 0) -> Iterator[Any]:
    for item in items:
        if isinstance(item, (list, tuple)) and _has_tensors(item, depth + 1):
            yield from _leaves(item, depth + 1)
        elif isinstance(item, (list, tuple)):
            yield [number for number in np.asarray(item).flat if number is not None]
        elif item is not None:
            yield item


def _stacked(items: Any) -> Any:
    if not isinstance(items, (list, tuple)) or not items:
        return items
    if any(is_dtensor(type(item)) for item in items):
        raise TypeError("elementwise takes one DTensor, not a list; pass their torch.stack()")
    if not all(is_torch(type(item)) for item in items):
        return items
    import torch

    return torch.stack([item.detach() for item in items])


def _for_each(items: Sequence[Any], option: Any, name: str) -> Sequence[Any]:
    """The weight or mask of each item of a list."""
    if not isinstance(option, (list, tuple)):
        shape = tuple(getattr(option, "shape", ()))
        fits_only_item = len(items) == 1 and shape == tuple(getattr(items[0], "shape", ()))
        if option is None or fits_only_item or (not shape and (name == "where" or len(items) == 1)):
            return [option] * len(items)
        option = list(option) if shape else []
    if len(option) != len(items):
        raise TypeError(f"{name} must be a list of {len(items)}, one for each tensor of the value")
    return option  # type: ignore[no-any-return]


def _split_list(request: Request, items: Sequence[Any]) -> list[Group]:
    kinds = set(map(type, items))
    if any(issubclass(kind, (list, tuple)) for kind in kinds):
        items = list(_leaves(items))
        kinds = set(map(type, items))
    sharded_kinds = set(filter(is_dtensor, kinds))
    groups = []
    if sharded_kinds:
        from ._sharding import dtensors

        others = [item for item in items if item is not None and type(item) not in sharded_kinds]
        sharded = [item for item in items if type(item) in sharded_kinds]
        groups, items = dtensors.split_list(request, sharded, has_others=bool(others)), others
    if any(map(is_jax, kinds)):
        present = (item for item in items if item is not None)
        return groups + [group for item in present for group in _split_tensor(request, item)]
    return [*groups, Group(None, [item for item in items if item is not None])]


def _split_tensor(
    request: Request, value: Any, weight: Any = None, where: Any = None
) -> list[Group]:
    kinds = type(value), type(weight), type(where)
    if any(map(is_dtensor, kinds)):
        from ._sharding import dtensors

        return dtensors.split(request, value, weight, where)
    if any(map(is_jax, kinds)):
        from ._sharding import jax_arrays

        return jax_arrays.split(request, value, weight, where)
    return [Group(None, [value], weight, where)]
