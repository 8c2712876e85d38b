"""One of 4 ranks, which compare what `watch` records of a parallel model with one process."""

import torch
import torch.distributed as dist
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import gatherd
from harness import logged_row, run_checks
from watch_cases import EVERY, STEPS, Net, assert_rows, expected_rows, train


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


CHECKS = [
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
