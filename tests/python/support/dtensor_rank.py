"""One of 4 ranks, which compare what gatherd makes of DTensors with their `full_tensor()`."""

import random

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import TorchDispatchMode

import copies_checks
import gatherd
from harness import error_of, logged_row, run_checks

MESHES = {}


def mesh_of(*shape):
    if shape not in MESHES:
        MESHES[shape] = init_device_mesh("cpu", shape)
    return MESHES[shape]


def spread(whole, mesh, placements):
    return distribute_tensor(whole, mesh, placements, src_data_rank=None)


def generated(chance):
    mesh = mesh_of(*chance.choice([(4,), (2, 2), (2, 2), (1, 4), (2, 1, 2)]))
    shape = [chance.choice([0, 1, 1, 2, 3, 3, 5, 8, 13]) for _ in range(chance.randrange(4))]
    options = [Replicate(), *map(Shard, range(len(shape)))]
    placements = [chance.choice(options) for _ in range(mesh.ndim)]
    if mesh.shape == (2, 2) and shape and chance.random() < 0.2:
        shape[0], placements = 8, [_StridedShard(0, split_factor=2), Shard(0)]
    generator = torch.Generator().manual_seed(chance.getrandbits(32))
    whole = (torch.randn(shape, generator=generator) * 20).to(
        chance.choice([torch.float32, torch.bfloat16, torch.int64])
    )
    return spread(whole, mesh, placements)


def every_reducer(x, where=None, weight=None):
    names = ("mean", "sum", "min", "max", "norm", "stats", "quantiles", "histogram")
    metrics = {name: getattr(gatherd, name)(x, where=where) for name in names}
    if not isinstance(x, list):
        metrics["each"] = gatherd.sum(x, where=where, elementwise=True)
        metrics["weighted"] = gatherd.mean(x, weight=weight, where=where)
    return metrics


class NoCommunication(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert "c10d" not in str(function)
        return function(*arguments, **(options or {}))


def assert_as_whole(w, distributed, whole):
    with NoCommunication():
        result = w.reduce(distributed)
    expected = w.reduce(whole if w.rank == 0 else {})
    assert result.keys() == expected.keys()
    for key, want in expected.items():
        assert type(result[key]) is type(want), (key, result[key], want)
        if want is not None:
            np.testing.assert_allclose(result[key], want, rtol=1e-12, atol=1e-12, err_msg=key)


def generated_meshes_placements_and_shapes(w):
    chance = random.Random(0)
    for _ in range(150):
        x = generated(chance)
        whole = x.full_tensor()
        assert_as_whole(w, every_reducer(x), every_reducer(whole))
        mask, weight = whole > -5, whole.abs().float()
        like_x = (spread(item, x.device_mesh, x.placements) for item in (mask, weight))
        replicated = [Replicate()] * x.device_mesh.ndim
        options = chance.choice(
            [like_x, (mask, weight), (spread(mask, x.device_mesh, replicated), weight)]
        )
        assert_as_whole(w, every_reducer(x, *options), every_reducer(whole, mask, weight))
        assert w.reduce({"x": gatherd.same(x)}) == {"x": True}


def lists_that_mix_placements(w):
    chance = random.Random(1)
    for _ in range(30):
        tensors = [generated(chance) for _ in range(6)]
        wholes = [tensor.full_tensor() for tensor in tensors]
        assert_as_whole(w, every_reducer([None, *tensors]), every_reducer(wholes))


def the_gradients_of_fsdp2_with_and_without_tensor_parallelism(w):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    for with_tensor_parallelism in (False, True):
        torch.manual_seed(0)
        model = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 8), nn.Linear(8, 5), nn.Linear(5, 1))
        if with_tensor_parallelism:
            parallelize_module(
                model, mesh["tensor"], {"1": ColwiseParallel(), "2": RowwiseParallel()}
            )
        fully_shard(model, mesh=mesh["data"] if with_tensor_parallelism else mesh_of(4))
        model(torch.randn(4, 3) + w.rank // 2).square().sum().backward()
        gradients = [parameter.grad for parameter in model.parameters()]
        wholes = [gradient.full_tensor() for gradient in gradients]
        assert_as_whole(w, every_reducer(gradients), every_reducer(wholes))


def part(value, mesh, *placements):
    return DTensor.from_local(torch.as_tensor(value), mesh, placements, run_check=False)


def partial_works_where_the_reducer_is_linear(w):
    mesh = mesh_of(2, 2)
    x = part(2.0 + w.rank % 2, mesh, Replicate(), Partial())
    assert w.reduce({"bare": x, "sum": gatherd.sum(x)}) == {"bare": 5, "sum": 5}
    for op in ("sum", "avg"):
        x = part(torch.arange(3.0) + w.rank**2, mesh, Shard(0), Partial(op))
        mask, weight = torch.arange(6) != 1, torch.arange(6.0)

        def linear(value, mask=mask, weight=weight):
            return {
                "mean": gatherd.mean(value, weight=weight, where=mask),
                "sum": gatherd.sum(value),
                "each": gatherd.mean(value, elementwise=True),
            }

        assert_as_whole(w, linear(x), linear(x.full_tensor()))
        for name in ("min", "max", "norm", "stats", "quantiles", "histogram", "same"):
            error = str(error_of(w.reduce, {"k": getattr(gatherd, name)(x)}))
            assert 'key "k"' in error and "full_tensor()" in error
    assert w.reduce({"x": gatherd.max(part(w.rank, mesh_of(4), Partial("max")))}) == {"x": 3}
    norm = torch.linalg.vector_norm(spread(torch.tensor([3.0, 0, 0, 4]), mesh_of(4), [Shard(0)]))
    assert w.reduce({"x": gatherd.norm(norm)}) == {"x": 5}
    assert "full_tensor()" in str(error_of(w.reduce, {"x": norm}))


def each_mesh_counts_once(w):
    own = DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("stage", "tp"))["tp"]
    x = spread(torch.full((3,), 1 + w.rank // 2), own, [Replicate()])
    assert w.reduce({"x": gatherd.sum(x), "same": gatherd.same(x)}) == {"x": 9, "same": True}
    outside = spread(torch.arange(5), DeviceMesh("cpu", [1, 3]), [Shard(0)])
    assert w.reduce({"x": gatherd.sum(outside)}) == {"x": 10}


def a_replicated_tensor_is_right_from_any_ranks_and_with_replicas(w):
    x = spread(torch.tensor([1, 2, 6]), mesh_of(4), [Replicate()])
    assert w.reduce({"x": gatherd.sum(x, replicas=4)}) == {"x": 9}
    for reporters in ([3], [1, 2, 3]):
        assert w.reduce({"x": gatherd.sum(x)} if w.rank in reporters else {}) == {"x": 9}
    hybrid = spread(torch.arange(5), mesh_of(2, 2), [Replicate(), Shard(0)])
    assert w.reduce({"x": gatherd.sum(hybrid, replicas=2)}) == {"x": 10}
    assert w.reduce({"x": gatherd.sum(hybrid)} if w.rank >= 2 else {}) == {"x": 10}
    assert "leave replicas out" in str(error_of(w.reduce, {"x": gatherd.sum(hybrid, replicas=4)}))
    assert "mixes" in str(error_of(w.reduce, {"x": gatherd.norm([hybrid, x], replicas=2)}))


def missing_shards_are_an_error_and_not_a_number(w):
    x = spread(torch.arange(8.0), mesh_of(2, 2), [Replicate(), Shard(0)])
    for reporters in ([0], [0, 2], [0, 1, 2]):
        error = error_of(w.reduce, {"x": gatherd.norm(x)} if w.rank in reporters else {})
        assert "report it on every rank of its mesh" in str(error)


def same_compares_the_holders_of_each_shard(w):
    x = spread(torch.arange(8.0), mesh_of(2, 2), [Replicate(), Shard(0)])
    y = spread(torch.arange(8.0), mesh_of(4), [Replicate()])
    if w.rank == 3:
        x.to_local()[0] += 1
    if w.rank == 2:
        y.to_local()[7] += 1
    w.log({"x": gatherd.same(x), "y": gatherd.same([y])}, step=0, phase="same", commit=True)
    row = logged_row(w, "same")
    assert (row["metrics"], row["differs"]) == ({"x": False, "y": False}, {"x": [1, 3], "y": [2]})


def calls_accumulators_and_rates(w):
    x = spread(torch.arange(7), mesh_of(2, 2), [Shard(0), Replicate()])
    accumulator = gatherd.Accumulator()
    for _ in range(3):
        accumulator.add({"n": gatherd.sum(x), "s": gatherd.stats(x)})
    for _ in range(2):
        w.log(accumulator, step=0, phase="calls")
    w.log({"n": gatherd.sum(1)}, step=0, phase="calls", commit=True)
    metrics = logged_row(w, "calls")["metrics"]
    assert (metrics["n"], metrics["s/count"]) == (6 * 21 + 4, 42)
    for _ in range(2):
        rates = w.reduce(
            {"sharded": gatherd.rate(x), "plain": gatherd.rate(x.to_local(), replicas=2)}
        )
    assert rates["sharded"] == pytest.approx(rates["plain"], rel=1e-9)


def the_result_of_a_functional_collective(w):
    pair = mesh_of(2, 2).get_group(1)
    x = funcol.all_reduce(torch.tensor([1.0, 2.0, 3.0]), "sum", pair)[1]
    assert isinstance(x, funcol.AsyncCollectiveTensor) and x.data_ptr() == 4
    assert w.reduce({"x": x, "list": [x, x]}) == {"x": 4, "list": 4}
    assert w.allgather(x) == [4] * 4


def other_collectives_ask_for_the_full_tensor(w):
    x = spread(torch.arange(8.0), mesh_of(4), [Shard(0)])
    assert "full_tensor()" in str(error_of(w.allreduce, x))


CHECKS = [
    *copies_checks.CHECKS,
    generated_meshes_placements_and_shapes,
    lists_that_mix_placements,
    the_gradients_of_fsdp2_with_and_without_tensor_parallelism,
    partial_works_where_the_reducer_is_linear,
    each_mesh_counts_once,
    a_replicated_tensor_is_right_from_any_ranks_and_with_replicas,
    missing_shards_are_an_error_and_not_a_number,
    same_compares_the_holders_of_each_shard,
    calls_accumulators_and_rates,
    the_result_of_a_functional_collective,
    other_collectives_ask_for_the_full_tensor,
]

if __name__ == "__main__":
    dist.init_process_group("gloo")
    with gatherd.connect(timeout=60) as worker:
        run_checks(CHECKS, worker)
    dist.destroy_process_group()
