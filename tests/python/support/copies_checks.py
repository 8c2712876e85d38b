"""Checks for 4 ranks, that a copy counts once whatever made it, with no `replicas`."""

import contextlib
import copy
import gc
import math
import random
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import gatherd
from harness import logged_row

REDUCERS = (gatherd.norm, gatherd.sum, gatherd.mean, gatherd.stats, gatherd.quantiles)


def block(width, hidden, seed):
    torch.manual_seed(seed)
    layers = nn.LayerNorm(width), nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, width)
    return nn.Sequential(*layers).double()


def batch(width, *seeds):
    generator = torch.Generator().manual_seed(hash(seeds))
    return torch.randn(5, width, generator=generator, dtype=torch.float64)


def gradients(model):
    return [p.grad for p in model.parameters()]


def norm_of(tensors):
    return torch.cat([x.detach().ravel() for x in tensors]).norm().item()


def split(model, mesh):
    return parallelize_module(model, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})


def averaged_by_hand(model, mesh):
    def average(parameter):
        dist.all_reduce(parameter.grad, group=mesh["data"].get_group())
        parameter.grad /= mesh["data"].size()

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(average)
    return model


# The sizes of a stage's mesh, how a model is spread over it, and whether ranks know all its copies.
PARALLELISMS = [
    ({"data": 4}, lambda m, mesh: DistributedDataParallel(m), True),
    ({"data": 4}, lambda m, mesh: DistributedDataParallel(m, gradient_as_bucket_view=True), True),
    (
        {"data": 2},
        lambda m, mesh: DistributedDataParallel(m, process_group=mesh["data"].get_group()),
        True,
    ),
    ({"data": 4}, lambda m, mesh: fully_shard(m, mesh=mesh["data"]), True),
    ({"data": 2}, lambda m, mesh: fully_shard(m, mesh=mesh["data"]), True),
    ({"copies": 2, "data": 2}, lambda m, mesh: fully_shard(m, mesh=mesh["copies", "data"]), True),
    (
        {"data": 2, "tensor": 2},
        lambda m, mesh: fully_shard(split(m, mesh["tensor"]), mesh=mesh["data"]),
        True,
    ),
    ({"tensor": 4}, lambda m, mesh: split(m, mesh["tensor"]), False),
    ({"tensor": 2}, lambda m, mesh: split(m, mesh["tensor"]), False),
    ({"data": 4}, averaged_by_hand, False),
    ({"data": 2}, averaged_by_hand, False),
    ({"data": 1}, lambda m, mesh: m, True),
]


def weights_and_gradients_equal_those_of_one_process(w):
    """Ranks that a parallelism does not use are further pipeline stages, with a block each."""
    chance = random.Random(0)
    for sizes, spread, knows_copies in PARALLELISMS:
        ranks = math.prod(sizes.values())
        stage, data_ranks = w.rank // ranks, ranks // sizes.get("tensor", 1)
        mesh = init_device_mesh(
            "cpu", (4 // ranks, *sizes.values()), mesh_dim_names=("stage", *sizes)
        )
        for _ in range(3):
            width, hidden, seed = (
                chance.randint(3, 9),
                4 * chance.randint(1, 4),
                chance.getrandbits(30),
            )
            model = spread(block(width, hidden, seed + stage), mesh)
            own_data = w.rank % ranks // sizes.get("tensor", 1)
            model(batch(width, seed, own_data)).square().mean().backward()
            whole = nn.ModuleList(block(width, hidden, seed + i) for i in range(4 // ranks))
            for part in whole:
                data = torch.cat([batch(width, seed, i) for i in range(data_ranks)])
                part(data).square().mean().backward()
            for pick in (gradients, lambda m: [p.detach() for p in m.parameters()]):
                for reducer in REDUCERS if knows_copies else REDUCERS[:1]:
                    expected = w.reduce({"x": reducer(pick(whole))} if w.rank == 0 else {})
                    result = w.reduce({"x": reducer(pick(model))})
                    assert result == pytest.approx(expected, rel=1e-9), (sizes, reducer)


def what_ddp_does_not_average_counts_for_each_rank(w):
    def count(tensors):
        return w.reduce({"x": gatherd.stats(tensors)})["x/count"] / sum(x.numel() for x in tensors)

    model = DistributedDataParallel(block(4, 8, 0))
    with model.no_sync():
        model(batch(4, 0)).sum().backward()
        assert count(gradients(model)) == 4, "even if all ranks have the same data"
        model(batch(4, w.rank)).sum().backward()
    assert count(gradients(model)) == 4
    loss = model(batch(4, w.rank)).sum()
    assert count(gradients(model)) == 4
    loss.backward()
    with torch.no_grad():
        model(batch(4, 0))
    assert count(gradients(model)) == 1
    assert w.reduce({"tokens": gatherd.sum(torch.tensor([3, 4]))}) == {"tokens": 28}
    own = norm_of(gradients(model))
    for replicas, expected in ((None, own), (1, 2 * own), (4, own)):
        result = w.reduce({"x": gatherd.norm(gradients(model), replicas=replicas)})
        assert result["x"] == pytest.approx(expected)
    result = w.reduce({"x": gatherd.sum(model.module[0].weight)} if w.rank == 3 else {})
    assert result == {"x": 4}

    hooked = DistributedDataParallel(block(4, 8, 0))
    hooked.register_comm_hook(None, noop_hook)
    hooked(batch(4, w.rank)).sum().backward()
    assert count(gradients(hooked)) == 4

    mixture = nn.Sequential(block(4, 8, 0), block(4, 8, 1 + w.rank))
    ignored = [f"1.{name}" for name, _ in mixture[1].named_parameters()]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(mixture, ignored)
    mixture = DistributedDataParallel(mixture)
    whole = [p for seed in range(5) for p in block(4, 8, seed).parameters()]
    assert w.reduce({"x": gatherd.norm(mixture.parameters())})["x"] == pytest.approx(norm_of(whole))
    assert count(list(mixture.module[1].parameters())) == 4


def a_ddp_module_is_not_kept_alive(w):
    model = DistributedDataParallel(nn.Linear(3, 3))
    w.reduce({"x": gatherd.norm(model.parameters())})
    storage = weakref.ref(model.module.weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None


def the_same_gradients_again_replace(w):
    mesh = init_device_mesh("cpu", (4,))
    whole = block(4, 8, 0)
    models = {
        "ddp": DistributedDataParallel(copy.deepcopy(whole)),
        "buckets": DistributedDataParallel(copy.deepcopy(whole), gradient_as_bucket_view=True),
        "fsdp2": fully_shard(copy.deepcopy(whole), mesh=mesh),
    }
    for name, model in models.items():
        for microbatch in range(3):
            defers = name != "fsdp2" and microbatch < 2
            with model.no_sync() if defers else contextlib.nullcontext():
                model(batch(4, w.rank, microbatch)).square().mean().backward()
                w.log({name: gatherd.norm(gradients(model))}, step=0, phase="again")
    w.log({}, step=0, phase="again", commit=True)
    for microbatch in range(3):
        whole(
            torch.cat([batch(4, rank, microbatch) for rank in range(4)])
        ).square().mean().backward()
    expected = dict.fromkeys(models, norm_of(gradients(whole)))
    assert logged_row(w, "again")["metrics"] == pytest.approx(expected)


CHECKS = [
    # First, so that its module is older than gatherd's first look at a tensor.
    what_ddp_does_not_average_counts_for_each_rank,
    weights_and_gradients_equal_those_of_one_process,
    a_ddp_module_is_not_kept_alive,
    the_same_gradients_again_replace,
]
