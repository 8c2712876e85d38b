"""Tensors of each library, type and layout, against exact arithmetic."""

import array
import collections
import math
import sys
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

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


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_every_float8(solo, name):
    x = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    for source in (x, jnp.asarray(x.float().numpy()).astype(f"float8_{name}")):
        result = solo.reduce(
            {"x": gatherd.sum(source, elementwise=True), "s": gatherd.stats(source)}
        )
        np.testing.assert_array_equal(result["x"], x.double().numpy())
        assert result["s/nonfinite"] == (~x.double().isfinite()).sum()


def test_a_list_of_tensors_is_all_their_elements(solo):
    scalars = [torch.tensor(1.0, requires_grad=True), torch.tensor(2).bfloat16(), torch.tensor(6)]
    assert solo.reduce({"x": scalars, "w": gatherd.mean(scalars, weight=[2, 2, 1])}) == {
        "x": 3,
        "w": 2.4,
    }
    assert solo.reduce({"x": gatherd.sum(scalars[:1] * 2, elementwise=True)})["x"].tolist() == [
        1,
        1,
    ]
    parts = [torch.tensor([[1.0, 9]]), None, np.array([2, 9, 6]), [torch.zeros(0)]]
    masks = [torch.tensor([[True, False]]), None, np.array([1, 0, 1]), None]
    whole = torch.tensor([1.0, 9, 2, 9, 6])
    for name in ("mean", "sum", "min", "max", "norm", "stats", "quantiles"):
        reducer = getattr(gatherd, name)
        for ours, theirs in [
            (reducer(part for part in parts), reducer(whole)),
            (reducer(parts[:3], where=masks[:3]), reducer(whole, where=whole < 9)),
        ]:
            assert solo.reduce({"x": ours}) == pytest.approx(solo.reduce({"x": theirs}), rel=1e-14)
    for collection in (iter, collections.deque, torch.nn.ParameterList):
        assert solo.reduce({"x": collection(scalars[:2])}) == {"x": 1.5}
    assert "a list of 4" in str(error_of(solo.reduce, {"x": gatherd.sum(parts, where=whole > 1)}))


class Opaque(torch.Tensor):
    """A wrapper that does not say what it wraps. Its elements are twice those."""

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), 1, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return function(
            *(2 * x.inner if isinstance(x, cls) else x for x in arguments), **options or {}
        )


class Doubling(Opaque):
    def __tensor_flatten__(self):
        return ["inner"], None


def test_a_subclass_is_read_through_what_it_wraps(solo):
    x = Doubling(torch.tensor([1.0, 2, 6]))
    assert solo.reduce({"x": x, "list": [x, Doubling(torch.tensor(3.0))]}) == {"x": 6, "list": 6}
    assert solo.allgather(x)[0].tolist() == [2, 4, 12]


def freed(index, remaining=0):
    x = torch.ones(2**20)
    view = x[index]
    x.untyped_storage().resize_(remaining)
    return view


def inside_vmap():
    escaped = []
    torch.vmap(lambda x: escaped.append(x) or x)(torch.ones(2, 3))
    return escaped[0]


def fake():
    with FakeTensorMode():
        return torch.ones(3)[1:]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Opaque(torch.ones(3)),
        lambda: TwoTensor(torch.ones(3), torch.zeros(3)),
        lambda: freed(7),
        lambda: freed(slice(4, None)),
        lambda: freed(slice(4, None), remaining=64),
        inside_vmap,
        fake,
    ],
    ids=["opaque", "two tensors", "freed scalar", "freed", "shrunk", "vmap", "fake"],
)
def test_no_address_is_read_on_trust(solo, make):
    for wrap in (lambda x: x, gatherd.same, lambda x: gatherd.norm([x])):
        error = str(error_of(solo.reduce, {"x": wrap(make())}))
        assert 'key "x"' in error and "pass a" in error
    assert "pass a" in str(error_of(solo.allgather, make()))


def test_a_tensor_of_zeros_that_has_no_memory(solo):
    assert solo.reduce({"x": gatherd.stats(torch._efficientzerotensor(9)[2:])})["x/count"] == 7
