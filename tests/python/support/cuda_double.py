"""Loads gatherd on the double of the CUDA runtime, and makes arrays that claim to be on it.

Import it before gatherd. tests/cuda_double/control.h describes the functions of `gpu`.
"""

import ctypes
import importlib.machinery
import importlib.util
import sys
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np

PACKAGE = Path(importlib.util.find_spec("gatherd").origin).parent
LIBRARY = str(PACKAGE / "bin" / "native_on_double.so")
_loader = importlib.machinery.ExtensionFileLoader("gatherd._native", LIBRARY)
_native = importlib.util.module_from_spec(importlib.util.spec_from_loader(_loader.name, _loader))
_loader.exec_module(_native)
sys.modules[_loader.name] = _native

gpu = ctypes.CDLL(LIBRARY)
for name, result, *arguments in [
    ("violations", c_char_p),
    ("launches", c_size_t),
    ("fail", None, c_char_p, c_int, c_int, c_int),
    ("adopt", None, c_void_p, c_size_t, c_int),
    ("new_stream", c_void_p, c_bool),
    ("stall", None, c_void_p),
    ("resume", None, c_void_p),
    ("write", None, c_void_p, c_void_p, c_char_p, c_size_t),
    ("work_for", None, c_void_p, c_double),
    ("begin_capture", None, c_void_p),
    ("end_capture", c_void_p, c_void_p),
    ("replay", None, c_void_p, c_void_p),
    ("start_over", None, c_int),
    ("synchronize", None),
]:
    function = getattr(gpu, f"gpu_{name}")
    function.restype, function.argtypes = result, arguments
    setattr(gpu, name, function)

OUT_OF_MEMORY, OLD_DRIVER = 2, 35
_CUDA = 2
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def _move_to_device(tensor_address, device=0):
    (ctypes.c_int32 * 2).from_address(tensor_address + 8)[:] = _CUDA, device


def fill(stream, array, value):
    """Queues a kernel that overwrites a dense NumPy array."""
    gpu.write(stream, array.ctypes.data, np.full_like(array, value).tobytes(), array.nbytes)


class CudaArray:
    """By the CUDA Array Interface, as CuPy's and Numba's are."""

    def __init__(self, array, stream=1, device=0):
        self.array = array
        gpu.adopt(array.ctypes.data, 1, device)
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream}

    def get(self):
        return self.array


class DLPackArray:
    def __init__(self, array, device=0):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return _CUDA, self.device

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        _move_to_device(_pointer_in(capsule, b"dltensor"), self.device)
        return capsule


def torch_tensor_class(current_stream):
    """A tensor whose DLPack exchange table says that it is on device 0, as a CUDA tensor's does."""
    import torch

    name = b"dlpack_exchange_api"
    real = (c_void_p * 7).from_address(_pointer_in(torch.Tensor.__dlpack_c_exchange_api__, name))
    export_type = ctypes.PYFUNCTYPE(c_int, c_void_p, c_void_p)

    @export_type
    def export(tensor, out):
        status = export_type(real[5])(tensor, out)
        _move_to_device(out)
        return status

    @ctypes.PYFUNCTYPE(c_int, c_int, c_int, ctypes.POINTER(c_void_p))
    def stream_of(kind, index, out):
        out[0] = current_stream()
        return 0

    table = (c_void_p * 7)(*real[:5], *(ctypes.cast(f, c_void_p) for f in (export, stream_of)))

    class OnDevice(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(table), name, None)
        kept = table, export, stream_of, name
        recorded = ()

        def record_stream(self, stream):
            self.recorded += (stream,)

    return OnDevice
