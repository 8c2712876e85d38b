"""The slow paths between the native module and array libraries. Imported on first use."""

import array
import importlib
import importlib.util
import sys
from typing import Any, NamedTuple

import numpy as np

from . import _native

# As on the wire.
_NUMPY, _NUMPY_SCALAR, _TORCH = range(3)
# As in DLPack.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)
_LEGACY_DEFAULT_STREAM = 1

_SUPPORTED = "float64, float32, float16, bfloat16, integers and bool"

_warned_of_copy = False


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


def _is_torch(cls: type) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(cls, torch.Tensor)


def exchange_table(cls: type) -> object:
    """DLPack's table of C functions, if objects of this type can be trusted to it."""
    if _is_torch(cls):
        torch = sys.modules["torch"]
        # A wrapper such as DTensor inherits the table, but has no memory of its own.
        if getattr(cls, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
            return None
    return getattr(cls, "__dlpack_c_exchange_api__", None)


def has_plain_buffer(cls: type) -> bool:
    """Whether the buffer is the value. That of a masked array or a timedelta is not."""
    if issubclass(cls, (np.ma.MaskedArray, np.timedelta64)):
        return False
    return issubclass(cls, (np.ndarray, np.number, np.bool_, memoryview, array.array))


def export(value: Any) -> Export:
    if _is_torch(type(value)):
        return _export_torch(value)
    if not isinstance(value, (np.ndarray, np.generic)):
        device = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else None
        if device and device[0] in _HOST_DEVICES:
            return _export_host_dlpack(value)
        interface = getattr(value, "__cuda_array_interface__", None)
        # Only from version 3 on does the interface name the producer's stream.
        if interface and (device is None or interface.get("stream") is not None):
            return _export_cuda_array(value, interface)
        if device and device[0] in _CUDA_DEVICES:
            return _export_cuda_dlpack(value, device[1])
        if device:
            return _export_copy(value, f"it is on a device of DLPack type {device[0]}")
    return Export(_numbers(value))


def _plain_tensor(tensor: Any) -> Any:
    if hasattr(tensor, "placements") and hasattr(tensor, "to_local"):
        if not all(placement.is_replicate() for placement in tensor.placements):
            raise TypeError("a sharded DTensor has no one value here; pass its to_local()")
        tensor = tensor.to_local()
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError("a sparse or nested tensor is not supported; pass its values()")
    if tensor.is_meta or tensor.is_quantized:
        raise TypeError("a meta or quantized tensor has no values to read")
    return tensor.detach().resolve_conj().resolve_neg()


def _export_torch(tensor: Any) -> Export:
    torch = sys.modules["torch"]
    tensor = _plain_tensor(tensor)
    if tensor.is_complex() or (tensor.is_floating_point() and tensor.element_size() == 1):
        raise TypeError(f"{tensor.dtype} is not supported, only {_SUPPORTED}")
    if tensor.device.type != "cpu":
        is_cuda = tensor.is_cuda and not torch.version.hip
        problem = (
            _native.shim_problem(tensor.device.index)
            if is_cuda
            else f"it is on {tensor.device.type}"
        )
        if not problem:
            stream = torch.cuda.current_stream(tensor.device).cuda_stream
            return Export(torch.utils.dlpack.to_dlpack(tensor), stream)
        _warn_of_copy(problem)
        tensor = tensor.cpu()
    return Export(torch.utils.dlpack.to_dlpack(tensor))


def _export_host_dlpack(value: Any) -> Export:
    try:
        # NumPy, for one, exports read-only memory only to a consumer that knows version 1.
        return Export(value.__dlpack__(max_version=(1, 3)))
    except TypeError:
        return Export(value.__dlpack__())


def _export_cuda_dlpack(value: Any, device: int) -> Export:
    if problem := _native.shim_problem(device):
        return _export_copy(value, problem)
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
    if problem := _native.shim_problem(device):
        return _export_copy(value, problem)
    if any(stride % dtype.itemsize for stride in strides):
        return _export_copy(value, "its strides are not whole elements")
    steps = tuple(stride // dtype.itemsize for stride in strides)
    fields = (address, dtype.char, dtype.itemsize, shape, steps, device)
    return Export(fields, interface.get("stream") or _LEGACY_DEFAULT_STREAM, value)


def _export_copy(value: Any, reason: str) -> Export:
    _warn_of_copy(reason)
    for method in ("get", "copy_to_host", "numpy"):
        if callable(copy := getattr(value, method, None)):
            return Export(_numbers(copy()))
    return Export(_numbers(value))


def _warn_of_copy(reason: str) -> None:
    global _warned_of_copy
    if not _warned_of_copy:
        _warned_of_copy = True
        _native.warn(f"device tensors are copied to the host, which waits for the device: {reason}")


def _numbers(value: Any) -> np.ndarray[Any, Any]:
    """A dense array of a type that the native module reads."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array is not supported; pass its data, with where=~mask")
    converted = np.asarray(value)
    dtype = converted.dtype
    if dtype.name == "bfloat16":
        return converted.astype(np.float32)
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return np.asarray(converted, dtype.newbyteorder("="), order="C")
    if isinstance(value, (np.ndarray, np.generic)):
        raise TypeError(f"{dtype} is not supported, only {_SUPPORTED}")
    raise TypeError(f"{type(value).__name__} is not a number or a tensor")


def flatten(value: Any) -> Flat | None:
    """None for anything but NumPy's and PyTorch's objects."""
    if _is_torch(type(value)):
        torch = sys.modules["torch"]
        tensor = _plain_tensor(value).cpu()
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
