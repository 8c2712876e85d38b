"""One rank of test_against_gloo.py."""

import random
import warnings
from pathlib import Path

import ignite.distributed as real_ignite
import torch
import torch.distributed as dist
from oml.ddp import utils as real_oml

import gatherd
from gatherd.compat import ignite, oml


def same(ours, theirs):
    assert type(ours) is type(theirs), (ours, theirs)
    if isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs)
    elif isinstance(ours, dict):
        same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, (list, tuple)):
        for pair in zip(ours, theirs, strict=True):
            same(*pair)
    else:
        assert repr(ours) == repr(theirs), (ours, theirs)


def gathered_by_gloo(value):
    objects = [None] * dist.get_world_size()
    dist.all_gather_object(objects, value)
    return objects


def compare_collectives(w, seed):
    torch.manual_seed(100 * seed + w.rank)
    rows = random.Random(100 * seed + w.rank).randrange(6)
    for dtype in (torch.float32, torch.float64, torch.int32, torch.int64):
        for op in ("sum", "min", "max"):
            tensor = (100 * torch.randn(seed % 4, 7)).to(dtype)
            ours = w.allreduce(tensor, op)
            dist.all_reduce(tensor, getattr(dist.ReduceOp, op.upper()))
            torch.testing.assert_close(ours, tensor, atol=1e-4, rtol=0)

    ragged = torch.randn(2, rows)
    same(w.concat(ragged, 1), torch.cat(gathered_by_gloo(ragged), 1))
    objects = {"rank": w.rank, (1, "k"): [ragged, ragged.numpy(), None, b"\0"]}
    same(w.allgather(objects), gathered_by_gloo(objects))
    box = [objects]
    dist.broadcast_object_list(box, src=seed % 3)
    same(w.broadcast(objects, src=seed % 3), box[0])

    indices, values = torch.randint(5, (rows,)), torch.randn(rows, 3)
    ours = w.allreduce_sparse(gatherd.IndexedSlices(indices, values, (5, 3)), coalesce=True)
    sparse = torch.sparse_coo_tensor(indices[None], values, (5, 3), check_invariants=True)
    dist.all_reduce(sparse)
    same([ours.indices, ours.values], [sparse.coalesce().indices()[0], sparse.coalesce().values()])


def compare_oml(rank):
    data = {
        "e": torch.randn(rank + 1, 2),
        "n": torch.arange(rank).numpy(),
        "l": [rank],
        "t": ("a",) * rank,
    }
    same(oml.sync_dicts_ddp(data, 3), real_oml.sync_dicts_ddp(data, 3))
    same(oml.merge_list_of_dicts([data, data]), real_oml.merge_list_of_dicts([data, data]))
    for name in ("is_ddp", "is_main_process", "get_world_size_safe"):
        same(getattr(oml, name)(), getattr(real_oml, name)())


def compare_ignite(rank):
    def both(name, make, *arguments, **options):
        inputs = make(), make()
        results = [
            getattr(module, name)(value, *arguments, **options)
            for module, value in zip((ignite, real_ignite), inputs, strict=True)
        ]
        same(*results)
        same(*inputs)

    for op in ("SUM", "PRODUCT", "MIN", "MAX", "AND", "OR"):
        both("all_reduce", lambda: torch.tensor([rank + 1, 6]), op)
        both("all_reduce", lambda: rank + 2, op)
    both("all_reduce", lambda: rank / 4)
    for make in (
        lambda: torch.full((2, 2), rank),
        lambda: torch.tensor(rank),
        lambda: rank / 2,
        lambda: "s" * (rank + 1),
        lambda: {"r": rank},
    ):
        both("all_gather", make)
    for make in (
        lambda: torch.full((2,), rank),
        lambda: rank / 2,
        lambda: "s" * rank,
        lambda: Path(f"/{rank}"),
    ):
        both("broadcast", make, 1)
    both("broadcast", lambda: torch.ones(2) if rank == 2 else None, 2, safe_mode=True)
    for group in ([0, 2], dist.new_group([0, 2])):
        both("all_reduce", lambda: torch.tensor([rank + 1]), group=group)
        both("all_gather", lambda: torch.tensor([rank]), group=group)
        ignite.barrier(group=group, async_op=True).wait()


dist.init_process_group("gloo")
warnings.simplefilter("ignore")
compare_oml(dist.get_rank())
with gatherd.connect(timeout=60) as worker:
    for case in range(12):
        compare_collectives(worker, case)
    compare_ignite(worker.rank)
dist.destroy_process_group()
print("all agree")
