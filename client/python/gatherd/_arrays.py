"""The slow paths between the native module and array libraries. Imported on first use."""

import array
import importlib
import importlib.util
import sys
from collections import deque
from collections.abc import Iterator, ValuesView
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import InvalidData

# As on the wire.
_NUMPY, _NUMPY_SCALAR, _TORCH = range(3)
# As in DLPack.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)
_LEGACY_DEFAULT_STREAM = 1

_SUPPORTED = "floats of 8 to 64 bits, integers and bool"

_warned_of_wait = False


class Export(NamedTuple):
    """A way for the native module to view a tensor."""

    # A DLPack capsule, a NumPy array, or the fields of a CUDA array.
    source: Any
    stream: int = 0
    # Kept until the GPU has read the tensor.
    device_owner: Any = None


class Flat(NamedTuple):
    """An array as it travels."""

    kind: int
    type: str
    item_size: int
    shape: tuple[int, ...]
    data: memoryview


def is_torch(cls: type) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(cls, torch.Tensor)


def is_dtensor(cls: type) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and issubclass(cls, getattr(module, "DTensor", ()))


def is_jax(cls: type) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and issubclass(cls, jax.Array)


def is_collection(cls: type) -> bool:
    torch = sys.modules.get("torch")
    is_parameter_list = torch is not None and issubclass(cls, torch.nn.ParameterList)
    return is_parameter_list or issubclass(cls, (Iterator, ValuesView, deque))


def has_parts(cls: type) -> bool:
    return is_dtensor(cls) or is_jax(cls) or is_collection(cls)


def is_wrapper(cls: Any) -> bool:
    """For a PyTorch tensor's class: whether it hands its operations on, as DTensor does."""
    return cls.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def has_torchs_own_table(cls: type) -> bool:
    """A subclass with a table of its own may describe itself in another way."""
    return is_torch(cls) and exchange_table(cls) is exchange_table(sys.modules["torch"].Tensor)


def exchange_table(cls: type) -> object:
    """DLPack's table of C functions, if objects of this type can be trusted to it."""
    # A wrapper such as DTensor inherits the table, but has no memory of its own.
    if is_torch(cls) and is_wrapper(cls):
        return None
    return getattr(cls, "__dlpack_c_exchange_api__", None)


def current_torch_stream(tensor: Any) -> Any:
    return sys.modules["torch"].cuda.current_stream(tensor.device)


def stream_to_record(tensor: Any) -> Any:
    """None if the tensor's memory must be held instead.

    The CUDA graphs of `torch.compile` raise if a block of theirs waits for a recorded stream.
    """
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    if trees and trees.get_manager(tensor.device.index, create_if_none_exists=False):
        return None
    return current_torch_stream(tensor)


def sparse_values(tensor: Any) -> Any:
    """Elements with the same norm. Adding up repeated indices would wait for a device."""
    if not tensor.is_cpu and not tensor.is_coalesced():
        return tensor.detach().to_dense()
    values = tensor.detach().coalesce().values()
    return values if values.numel() or not tensor.numel() else values.new_zeros(1)


def has_plain_buffer(cls: type) -> bool:
    """Whether the buffer is the value. That of a masked array or a timedelta is not."""
    if issubclass(cls, (np.ma.MaskedArray, np.timedelta64)):
        return False
    return issubclass(cls, (np.ndarray, np.number, np.bool_, memoryview, array.array))


def export(value: Any, may_copy: bool) -> Export | None:
    """None for a tensor that would have to be copied from its device, unless it `may_copy`."""
    try:
        return _export_in_place(value)
    except _Unreadable as reason:
        _warn_of_wait(str(reason))
    return _export_copy(value) if may_copy else None


class _Unreadable(Exception):
    """The shim cannot read a tensor where it lies."""


def _require_shim(device: int) -> None:
    if problem := _native.shim_problem(device):
        raise _Unreadable(problem)


def _require_no_capture(device: int) -> None:
    """`__dlpack__` orders the default stream after the current one, which would end a capture."""
    _native.require_no_capture(device)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if (torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()) or (
        cupy and cupy.cuda.get_current_stream(device).is_capturing()
    ):
        raise InvalidData(
            "a CUDA graph is being captured, and a DLPack tensor does not name its stream"
        )


def _export_in_place(value: Any) -> Export:
    if is_torch(type(value)):
        return _export_torch(plain_tensor(value))
    if is_jax(type(value)) and len(value.sharding.device_set) > 1:
        if not value.is_fully_replicated:
            raise _Unreadable("a sharded JAX array is joined")
        value = value.addressable_data(0)
    if is_jax(type(value)) and _is_rare_float8(value):
        value = value.astype("float32")
    if not isinstance(value, (np.ndarray, np.generic)):
        device = _dlpack_device(value)
        if device and device[0] in _HOST_DEVICES:
            return _export_host_dlpack(value)
        is_donatable = is_jax(type(value))
        interface = None if is_donatable else getattr(value, "__cuda_array_interface__", None)
        # Only from version 3 on does the interface name the producer's stream.
        if interface and (device is None or interface.get("stream") is not None):
            return _export_cuda_array(value, interface)
        if device and device[0] in _CUDA_DEVICES:
            _require_shim(device[1])
            _require_no_capture(device[1])
            # JAX does not donate an array that is held, so a copy on the device is held instead.
            return _export_cuda_dlpack(value.copy() if is_donatable else value)
        if device:
            raise _Unreadable(f"it is on a device of DLPack type {device[0]}")
    return Export(_numbers(value))


def _dlpack_device(value: Any) -> tuple[int, int] | None:
    try:
        return value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else None
    except BufferError as error:
        raise _Unreadable(str(error)) from None


def plain_tensor(tensor: Any) -> Any:
    """One with the same elements, whose memory is its own and is there."""
    torch = sys.modules["torch"]
    if is_dtensor(type(tensor)):
        if not all(placement.is_replicate() for placement in tensor.placements):
            raise TypeError("a sharded DTensor has no one value here; pass its full_tensor()")
        tensor = tensor.to_local()
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("a sparse or nested tensor is not supported; pass its values()")
    if tensor.is_meta or tensor.is_quantized:
        raise TypeError("a meta or quantized tensor has no values to read")
    if is_wrapper(type(tensor)) and not _has_memory(tensor):
        tensor = _unwrapped(tensor)
    if tensor._is_zerotensor():
        tensor = torch.zeros_like(tensor)
    if tensor.device.type in ("cpu", "cuda") and not _has_memory(tensor):
        raise TypeError(
            "the tensor has no memory: it was freed, as FSDP does, or belongs to a transform such "
            "as vmap; pass a clone() made while it had, or the transform's result"
        )
    return tensor.detach().resolve_conj().resolve_neg()


def _has_memory(tensor: Any) -> bool:
    if tensor.numel() == 0:
        return not is_wrapper(type(tensor))
    try:
        storage = tensor.untyped_storage()
        if storage.device != tensor.device or not storage.data_ptr():
            return False
    except RuntimeError:
        return False
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return bool((tensor.storage_offset() + reach + 1) * tensor.element_size() <= storage.nbytes())


def _unwrapped(tensor: Any) -> Any:
    """The wrapper writes its elements out itself, as it alone knows what they are."""
    torch = sys.modules["torch"]
    name = type(tensor).__name__
    remedy = "pass a plain tensor with its values"
    collectives = sys.modules.get("torch.distributed._functional_collectives")
    if collectives and isinstance(tensor, collectives.AsyncCollectiveTensor):
        return plain_tensor(tensor.trigger_wait())
    inner = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
    if len(inner) != 1 or is_dtensor(type(getattr(tensor, inner[0]))):
        raise TypeError(
            f"{name} is a tensor subclass that does not wrap one plain tensor; {remedy}"
        )
    plain = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    try:
        with torch.no_grad():
            plain.copy_(tensor)
    except Exception as error:
        raise TypeError(f"{name} is a tensor subclass that cannot be copied; {remedy}") from error
    return plain


def _export_torch(tensor: Any) -> Export:
    torch = sys.modules["torch"]
    if tensor.is_complex() or "float4" in str(tensor.dtype):
        raise TypeError(f"{tensor.dtype} is not supported, only {_SUPPORTED}")
    stream = _stream_to_read(tensor)
    if _is_rare_float8(tensor):
        tensor = tensor.float()
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    if stream is None:
        return Export(capsule)
    # As in the native module's guard_against_reuse.
    if tensor.untyped_storage().resizable() and stream_to_record(tensor):
        tensor.record_stream(stream)
        return Export(capsule, stream.cuda_stream)
    return Export(capsule, stream.cuda_stream, tensor.untyped_storage())


def _is_rare_float8(array: Any) -> bool:
    name = str(array.dtype).removeprefix("torch.")
    return name.startswith("float8") and name not in ("float8_e4m3fn", "float8_e5m2")


def _stream_to_read(tensor: Any) -> Any:
    """None on the CPU."""
    if tensor.device.type == "cpu":
        return None
    if not tensor.is_cuda or sys.modules["torch"].version.hip:
        raise _Unreadable(f"it is on {tensor.device.type}")
    _require_shim(tensor.device.index)
    return current_torch_stream(tensor)


def _export_host_dlpack(value: Any) -> Export:
    try:
        # NumPy, for one, exports read-only memory only to a consumer that knows version 1.
        return Export(value.__dlpack__(max_version=(1, 3)))
    except TypeError:
        return Export(value.__dlpack__())


def _export_cuda_dlpack(value: Any) -> Export:
    capsule = value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    return Export(capsule, _LEGACY_DEFAULT_STREAM, (value, capsule))


def _export_cuda_array(value: Any, interface: dict[str, Any]) -> Export:
    dtype = np.dtype(interface["typestr"])
    if dtype.kind not in "biuf" or not dtype.isnative or interface.get("mask") is not None:
        raise TypeError(f"a masked CUDA array, or one of {dtype}, is not supported")
    shape = tuple(interface["shape"])
    if 0 in shape:
        return Export(np.empty(shape, dtype))
    address, strides = interface["data"][0], interface.get("strides") or ()
    device = _native.device_holding(address)
    _require_shim(device)
    if any(stride % dtype.itemsize for stride in strides):
        raise _Unreadable("its strides are not whole elements")
    steps = tuple(stride // dtype.itemsize for stride in strides)
    fields = (address, dtype.char, dtype.itemsize, shape, steps, device)
    return Export(fields, interface.get("stream") or _LEGACY_DEFAULT_STREAM, value)


def _export_copy(value: Any) -> Export:
    if is_torch(type(value)):
        on_host = plain_tensor(value).cpu()
        if on_host.dtype.is_floating_point and on_host.element_size() == 1:
            on_host = on_host.float()
        return Export(sys.modules["torch"].utils.dlpack.to_dlpack(on_host))
    for method in ("get", "copy_to_host", "numpy"):
        if callable(copy := getattr(value, method, None)):
            return Export(_numbers(copy()))
    return Export(_numbers(value))


def _warn_of_wait(reason: str) -> None:
    global _warned_of_wait
    if not _warned_of_wait:
        _warned_of_wait = True
        _native.warn(
            "device tensors are reduced by their framework or copied to the host, which waits for "
            f"the device: {reason}"
        )


def _numbers(value: Any) -> np.ndarray[Any, Any]:
    """A dense array of a type that the native module reads."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array is not supported; pass its data, with where=~mask")
    converted = np.asarray(value)
    dtype = converted.dtype
    if dtype.name.startswith(("bfloat16", "float8")):
        return converted.astype(np.float32)
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return np.asarray(converted, dtype.newbyteorder("="), order="C")
    if isinstance(value, (np.ndarray, np.generic)):
        raise TypeError(f"{dtype} is not supported, only {_SUPPORTED}")
    raise TypeError(f"{type(value).__name__} is not a number or a tensor")


def flatten(value: Any) -> Flat | None:
    """None for anything but NumPy's and PyTorch's objects."""
    if is_torch(type(value)):
        torch = sys.modules["torch"]
        tensor = plain_tensor(value).cpu()
        if tensor.dtype == torch.bfloat16:
            return _flat(_TORCH, tensor.view(torch.int16).numpy())._replace(type="bfloat16")
        return _flat(_TORCH, tensor.numpy())
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array cannot be sent; send its data and its mask")
    if isinstance(value, (np.ndarray, np.generic)):
        return _flat(_NUMPY if isinstance(value, np.ndarray) else _NUMPY_SCALAR, np.asarray(value))
    return None


def _flat(kind: int, values: np.ndarray[Any, Any]) -> Flat:
    dtype = values.dtype
    is_number = dtype.name == "bfloat16" or (dtype.kind in "biuf" and dtype.itemsize <= 8)
    if not is_number and dtype.kind not in "fcUSMm":
        raise TypeError(f"an array of {dtype} cannot be sent; send its tolist()")
    dtype = dtype.newbyteorder("=")
    dense = np.ascontiguousarray(values, dtype).reshape(-1)
    name = dtype.name if is_number else dtype.str
    return Flat(kind, name, dtype.itemsize, values.shape, dense.view(np.uint8).data)


def restore(kind: int, type_name: str, shape: list[int], data: np.ndarray[Any, Any]) -> Any:
    """Undoes `flatten`. A rank without PyTorch gets NumPy arrays, and float32 for bfloat16."""
    as_tensor = kind == _TORCH and ("torch" in sys.modules or importlib.util.find_spec("torch"))
    torch = importlib.import_module("torch") if as_tensor else None
    if type_name != "bfloat16":
        dtype = np.dtype(type_name)
        if dtype.kind not in "biufcUSMm":
            raise TypeError(f"another rank sent an array of {dtype}")
        values = data.view(dtype).reshape(shape)
    elif torch:
        return torch.from_numpy(data.view(np.int16).reshape(shape)).view(torch.bfloat16)
    elif ml_dtypes := sys.modules.get("ml_dtypes"):
        values = data.view(ml_dtypes.bfloat16).reshape(shape)
    else:
        values = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if torch:
        return torch.from_numpy(values)
    return values[()] if kind == _NUMPY_SCALAR else values
