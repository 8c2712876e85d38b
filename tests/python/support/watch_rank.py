"""One of 4 ranks, which compare what `watch` records of a parallel model with one process."""

import math

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

import gatherd
from harness import error_of, logged_row, run_checks
from watch_cases import EVERY, STEPS, Net, assert_rows, expected_rows, optimizer_of, train


def check(w, name, model, data_rank, data_ranks, has_copies, tied=False):
    train(w, model, data_rank, phase=name)
    expected = expected_rows(data_ranks, tied)
    for row in expected[::EVERY] if has_copies else ():
        row["replicas_agree"] = True
    rows = [logged_row(w, name, step) for step in range(STEPS)]
    assert not any("errors" in row for row in rows), rows
    assert_rows([row["metrics"] for row in rows], expected)


def mesh_of(**sizes):
    return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def sharded(model, mesh):
    for layer in model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def split(model, mesh, **options):
    for layer in model.layers:
        parallelize_module(
            layer, mesh, {"up": ColwiseParallel(**options), "down": RowwiseParallel()}
        )
    return model


def ddp(w):
    check(w, "ddp", DistributedDataParallel(Net()), w.rank, 4, has_copies=True)


def ddp_compiled_with_tied_weights(w):
    model = torch.compile(DistributedDataParallel(Net(tied=True)), backend="aot_eager")
    check(w, "ddp compiled", model, w.rank, 4, has_copies=True, tied=True)


def fsdp2_with_uneven_shards_and_checkpointing(w):
    model = Net()
    model.layers[1] = checkpoint_wrapper(model.layers[1])
    check(w, "fsdp2", sharded(model, mesh_of(data=4)), w.rank, 4, has_copies=False)


def hsdp_with_tied_weights(w):
    model = sharded(Net(tied=True), mesh_of(copies=2, data=2))
    check(w, "hsdp", model, w.rank, 4, has_copies=True, tied=True)


def tensor_parallelism(w):
    # Its biases are replicated DTensors.
    check(w, "tp", split(Net(), mesh_of(tensor=4)), 0, 1, has_copies=True)


def tensor_parallelism_with_dtensor_outputs(w):
    model = split(Net(), mesh_of(tensor=4), use_local_output=False)
    check(w, "tp outputs", model, 0, 1, has_copies=True)


def fsdp2_over_tensor_parallelism(w):
    mesh = mesh_of(data=2, tensor=2)
    model = sharded(split(Net(), mesh["tensor"]), mesh["data"])
    check(w, "2d", model, w.rank // 2, 2, has_copies=True)


def a_replica_that_drifts_by_one_bit_is_named(w):
    model = DistributedDataParallel(Net())
    if w.rank == 2:
        model.module.head.weight.data.view(torch.int32)[3, 1] ^= 1
    train(w, model, w.rank, phase="drift", steps=1, keys=["replicas_agree"])
    row = logged_row(w, "drift")
    assert row["metrics"] == {"step": 0, "replicas_agree": False}
    assert row["differs"] == {"replicas_agree": [2]}


def histograms_count_each_element_once(w):
    mesh = mesh_of(data=2, tensor=2)
    model = sharded(split(Net(), mesh["tensor"]), mesh["data"])
    train(w, model, w.rank // 2, phase="histograms", steps=1, histograms=True)
    metrics = logged_row(w, "histograms")["metrics"]
    for name, parameter in Net().named_parameters():
        assert sum(metrics[f"grad/{name}/counts"]) == parameter.numel(), name
    outputs = [sum(metrics[f"act/layers.0.{leaf}/counts"]) for leaf in ("norm", "relu", "down")]
    assert outputs == [48 * 6, 48 * 12, 48 * 6]


def first_row(w, name, model, x, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    watch = w.watch(model, optimizer, **options)
    model(x).sum().backward()
    optimizer.step()
    w.log({}, step=0, phase=name, commit=True)
    watch.remove()
    return logged_row(w, name)


def outputs_follow_the_layout_that_their_style_declares(w):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Dropout(0.1), nn.Identity(), nn.Linear(8, 16), nn.ReLU()),
        *(nn.Linear(16, 8), nn.Dropout(0.01)),
    )
    model[2].weight.data[:], model[2].bias.data[:] = 0, 2
    x = torch.randn(64, 8)
    whole = model[2:5](x).norm().item()
    parallelize_module(model, mesh_of(tensor=4), {"2": ColwiseParallel(), "4": RowwiseParallel()})
    torch.manual_seed(w.rank)
    metrics = first_row(w, "styles", model, x, keys=["act/0", "act/[35]/norm"])["metrics"]
    assert metrics["act/3/norm"] == 2 * math.sqrt(64 * 16)
    assert math.isclose(metrics["act/5/norm"], whole, rel_tol=0.03)
    assert "act/0/norm" not in metrics and "act/0/std" in metrics


def pipeline_stages_with_the_same_names_have_keys_of_their_own(w):
    def stage(number):
        torch.manual_seed(number)
        return nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), *[nn.Tanh()] * number)

    mesh = mesh_of(stage=2, data=2)["data"]
    for name, spread in {
        "plain stages": lambda model: model,
        "ddp stages": lambda model: DistributedDataParallel(model, process_group=mesh.get_group()),
        "fsdp2 stages": lambda model: fully_shard(model, mesh=mesh),
    }.items():
        x = torch.arange(8.0).view(2, 4)
        row = first_row(w, name, spread(stage(w.rank // 2)), x)
        for number in range(2):
            model, holder = stage(number), f"rank{2 * number}"
            expected = {
                f"weight/{holder}/0.weight/norm": 2,
                f"weight/{holder}/1.weight/norm": model[1].weight.norm().item(),
                f"act/{holder}/1/norm": math.sqrt(2) * model[:2](x).norm().item(),
            }
            assert {key: row["metrics"][key] for key in expected} == pytest.approx(expected), name
        assert "act/2/norm" in row["metrics"] and "weight/1.weight/norm" not in row["metrics"]
        assert len(row.get("errors", ())) == (name == "plain stages")


def plain_shards_get_an_error_and_plain_copies_count_once(w):
    torch.manual_seed(w.rank)
    row = first_row(w, "shards", nn.Linear(4, 2), torch.ones(4), keys=["weight/*/norm"])
    assert "shards" in row["errors"]["weight/weight/norm"]
    assert {key.split("/")[1] for key in row["metrics"]} == {f"rank{rank}" for rank in range(4)}

    def average(optimizer, *_):
        for parameter in optimizer.param_groups[0]["params"]:
            dist.all_reduce(parameter.grad)
            parameter.grad /= 4

    with register_optimizer_step_pre_hook(average):
        check(w, "by hand", Net(), w.rank, 4, has_copies=False)


def the_module_inside_a_wrapper(w):
    wrapper = DistributedDataParallel(Net())
    assert first_row(w, "inside", wrapper.module, torch.ones(2, dtype=int))["metrics"][
        "replicas_agree"
    ]
    for keeps_parameters in (False, True):
        wrapper = FullyShardedDataParallel(Net(), device_id="cpu", use_orig_params=keeps_parameters)
        for model in (wrapper, wrapper.module.layers if keeps_parameters else wrapper.module):
            assert "fully_shard" in str(error_of(w.watch, model, optimizer_of(wrapper)))


CHECKS = [
    outputs_follow_the_layout_that_their_style_declares,
    pipeline_stages_with_the_same_names_have_keys_of_their_own,
    plain_shards_get_an_error_and_plain_copies_count_once,
    the_module_inside_a_wrapper,
    ddp,
    fsdp2_with_uneven_shards_and_checkpointing,
    hsdp_with_tied_weights,
    tensor_parallelism,
    tensor_parallelism_with_dtensor_outputs,
    fsdp2_over_tensor_parallelism,
    a_replica_that_drifts_by_one_bit_is_named,
    histograms_count_each_element_once,
    ddp_compiled_with_tied_weights,
]

if __name__ == "__main__":
    dist.init_process_group("gloo")
    with gatherd.connect(timeout=120) as worker:
        run_checks(CHECKS, worker)
    dist.destroy_process_group()
