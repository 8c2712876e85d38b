"""Tensors of each library, type and layout, against exact arithmetic."""

import array
import math
import sys
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gatherd
from harness import error_of
from tensor_cases import DTYPES, LAYOUTS, all_reducers, assert_close, exact_results, sample


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_reducer_on_every_type_and_layout(solo, dtype, layout):
    x, where, weight = sample(dtype, layout, "cpu")
    expected = exact_results(x, where, weight)
    assert_close(solo.reduce(all_reducers(x, where, weight)), expected)
    if dtype != torch.bfloat16:
        assert_close(solo.reduce(all_reducers(x.numpy(), where.numpy(), weight.numpy())), expected)


class OnlyDLPack:
    def __init__(self, tensor, versioned):
        self.tensor, self.versioned = tensor, versioned

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.tensor.__dlpack__(**options)


def read_only(values):
    values.flags.writeable = False
    return values


ONE_TWO_SIX = {
    "requires grad": lambda: torch.tensor([1.0, 2, 6], requires_grad=True) * 1,
    "parameter": lambda: torch.nn.Parameter(torch.tensor([1.0, 2, 6])),
    "negated view of a copy": lambda: torch._neg_view(torch.tensor([-1.0, -2, -6])),
    "negated, detached": lambda: torch.tensor([-1j, -2j, -6j]).conj().imag.detach(),
    "negated view": lambda: torch.tensor([-1j, -2j, -6j]).conj().imag,
    "negative strides": lambda: np.array([6.0, 2, 1])[::-1],
    "big-endian": lambda: np.array([1, 2, 6], ">f4"),
    "unaligned": lambda: np.frombuffer(b"x" + np.array([1.0, 2, 6]).tobytes(), offset=1),
    "field": lambda: np.array([(0, 1), (0, 2), (0, 6)], "i1,f4")["f1"],
    "read-only": lambda: OnlyDLPack(read_only(np.array([1, 2, 6])), versioned=True),
    "old DLPack": lambda: OnlyDLPack(torch.tensor([0, 1, 2, 6])[1:], versioned=False),
    "jax": lambda: jnp.array([1.0, 2, 6]),
    "jax bfloat16": lambda: jnp.array([1, 2, 6], jnp.bfloat16),
    "numpy bfloat16": lambda: np.asarray(jnp.array([1, 2, 6], jnp.bfloat16)),
    "array.array": lambda: array.array("h", [1, 2, 6]),
    "list": lambda: [1, 2.0, 6],
}


@pytest.mark.parametrize("source", ONE_TWO_SIX)
def test_each_way_to_hold_numbers(solo, source):
    value = ONE_TWO_SIX[source]()
    references = sys.getrefcount(value)
    results = solo.reduce({"x": value, "top": gatherd.max(value)}), solo.allreduce(value).tolist()
    leaked = sys.getrefcount(value) - references
    assert (results, leaked) == (({"x": 3, "top": 6}, [1, 2, 6]), 0)


def test_numpy_scalars_keep_their_kind(solo):
    result = solo.reduce(
        {"f": np.float16(0.5), "i": gatherd.sum(np.uint8(200)), "b": gatherd.max(np.True_)}
    )
    assert repr(result) == "{'f': 0.5, 'i': 200, 'b': True}"


def test_the_norm_of_a_models_gradients(solo):
    tensors = [
        torch.randn(size, dtype=[torch.float32, torch.bfloat16][size % 2]) for size in range(300)
    ]
    exact = math.sqrt(math.fsum(value**2 for tensor in tensors for value in tensor.tolist()))
    assert solo.reduce({"g": gatherd.norm(iter([None, *tensors]))})["g"] == pytest.approx(
        exact, rel=1e-14
    )


def test_more_than_2_to_the_31_elements_with_no_copy(solo):
    values = np.zeros(2**31 + 5, np.int8)
    values[[0, 2**31, -1]] = 1, 10, 100
    tracemalloc.start()
    result = solo.reduce({"sum": gatherd.sum(values), "mean": torch.from_numpy(values)})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result == {"sum": 111, "mean": 111 / values.size} and peak < 2**20


def test_a_small_spread_far_from_zero(solo):
    result = solo.reduce({"x": gatherd.stats(1e9 + np.tile([0.0, 0.002], 50_000))})
    assert result["x/std"] == pytest.approx((1e9 + 0.002 - 1e9) / 2, rel=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(2, dtype=torch.complex64), "complex64 is not supported"),
        (lambda: torch.ones(2).to(torch.float8_e4m3fn), "float8_e4m3fn is not supported"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.ones([1] * 17), "at most 16 dimensions"),
        (lambda: gatherd.sum(torch.ones(2, 3), where=torch.ones(3, 2)), "[3, 2], and must have"),
    ],
)
def test_what_cannot_be_read_names_its_key(solo, make, message):
    error = error_of(solo.reduce, {"layer": {"x": make()}})
    assert 'key "layer/x"' in str(error) and message in str(error)


class CudaArray:
    """An array that claims to be on a GPU, as CuPy's do."""

    @property
    def __cuda_array_interface__(self):
        return {"shape": (3,), "typestr": "<f4", "data": (4096, False), "version": 3, "stream": 1}

    def get(self):
        return np.array([1, 2, 6], np.float32)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the shim runs on this machine")
def test_where_the_shim_cannot_run_the_framework_copies_with_one_warning(job):
    process = job.start(0, 1, lambda w: [w.reduce({"x": CudaArray()}) for _ in range(3)])
    assert process.result() == [{"x": 3}] * 3
    assert process.output.count("copied to the host") == 1


def test_scalar_tensors_read_the_same_on_the_short_cut(solo):
    with torch.inference_mode():
        untracked = torch.tensor(-2j).conj().imag
    scalars = [
        torch.tensor(2.0),
        torch.tensor([1.0, 2], dtype=torch.float64)[1],
        torch._neg_view(torch.tensor(-2.0)),
        untracked,
    ]
    assert list(solo.reduce({str(index): x for index, x in enumerate(scalars)}).values()) == [2] * 4
