"""Where the shim cannot run, the framework reduces. CPU tensors stand in for a device's here."""

import math

import jax.numpy as jnp
import pytest
import torch

import gatherd
from gatherd import _arrays, _framework_reduce
from harness import error_of
from tensor_cases import DTYPES, all_reducers, assert_close, distributions, sample


class Elsewhere(torch.Tensor):
    __dlpack_c_exchange_api__ = None


@pytest.fixture
def copied(monkeypatch):
    """The sizes of the tensors that were copied whole."""
    export, copy, sizes = _arrays._export_in_place, _arrays._export_copy, []

    def unreadable(value):
        if isinstance(value, Elsewhere) or _arrays.is_jax(type(value)):
            raise _arrays._Unreadable("the driver is too old")
        return export(value)

    monkeypatch.setattr(_arrays, "_export_in_place", unreadable)
    monkeypatch.setattr(
        _arrays, "_export_copy", lambda x: sizes.append(math.prod(x.shape)) or copy(x)
    )
    monkeypatch.setattr(_framework_reduce, "_CHUNK", 2000)
    return sizes


def reducers(x, where, weight):
    metrics = all_reducers(x, where, weight) | distributions(x, where)
    del metrics["each"]
    return metrics


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != torch.uint64], ids=str)
def test_it_equals_the_kernels_and_copies_no_tensor(job, copied, dtype):
    tensors = sample(dtype, "transposed", "cpu")
    elsewhere = [tensor.as_subclass(Elsewhere) for tensor in tensors]

    def body(w):
        results = [
            w.reduce(reducers(*operands) if w.rank else {}) for operands in (elsewhere, tensors)
        ]
        x = (elsewhere if w.rank else tensors)[0]
        return *results, w.reduce({"same": gatherd.same([x, x])})

    ours, kernels, agreement = job.run_threads(2, body)[0]
    assert_close(ours, kernels)
    assert agreement == {"same": True} and copied == []


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int8, torch.bool], ids=str)
def test_it_finds_the_same_copies_as_the_kernels(job, copied, dtype):
    x, where, _ = sample(dtype, "dense", "cpu")

    def norms(place):
        metrics = {"x": gatherd.norm([place(x), place(torch.ones_like(x))])}
        return metrics | {"masked": gatherd.norm(place(x), where=place(where))}

    def body(w):
        alone = w.reduce(norms(torch.clone) if w.rank else {})
        assert_close(w.reduce(norms(lambda x: x.as_subclass(Elsewhere) if w.rank else x)), alone)

    job.run_threads(2, body)
    assert copied == []


def test_what_float64_cannot_square_is_copied(solo, copied):
    x = torch.full((2500,), 1e160, dtype=torch.float64).as_subclass(Elsewhere)
    assert solo.reduce({"x": gatherd.norm(x)}) == pytest.approx({"x": 5e161}) and copied == [2500]


def test_nonfinite_values_bad_weights_and_what_is_copied(solo, copied):
    x = torch.ones(3000)
    x[7], x[2500] = math.nan, -math.inf
    weight = torch.ones(3000)
    weight[[7, 2500]] = 0
    x, weight = x.as_subclass(Elsewhere), weight.as_subclass(Elsewhere)
    result = solo.reduce(
        {
            "s": gatherd.stats(x),
            "h": gatherd.histogram(x),
            "min": gatherd.min(x),
            "w": gatherd.mean(x, weight=weight),
        }
    )
    assert (result["s/nonfinite"], result["h/nonfinite"], result["s/std"], result["w"]) == (
        2,
        2,
        0,
        1,
    )
    assert math.isnan(result["min"]) and copied == []
    assert "a weight is negative" in str(
        error_of(solo.reduce, {"w": gatherd.mean(x, weight=-weight)})
    )
    assert solo.reduce({"few": x[:3], "each": gatherd.sum(weight, elementwise=True)})["few"] == 1
    assert copied == [3, 3000]


def test_jax_reduces_in_float32(solo, copied):
    tensors = sample(torch.float32, "dense", "cpu")
    ours = solo.reduce(reducers(*(jnp.asarray(tensor.numpy()) for tensor in tensors)))
    for key, want in solo.reduce(reducers(*tensors)).items():
        assert ours[key] == pytest.approx(want, rel=1e-5), key
    assert copied == []
