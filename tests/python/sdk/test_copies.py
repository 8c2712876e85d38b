"""Copies among plain tensors. copies_checks.py has those of DDP and of sharded models."""

import math
import random

import numpy as np
import pytest
import torch

import gatherd
from harness import error_of


def reduce_on(job, size, metrics_of):
    return job.run_threads(size, lambda w: w.reduce(metrics_of(w.rank)))[0]


def test_norm_counts_each_tensor_once_whichever_ranks_hold_it(job):
    chance, cases = random.Random(0), []
    for _ in range(60):
        dtype = chance.choice([torch.float64, torch.float32, torch.bfloat16, torch.int32])
        tensors = [
            (torch.randn(chance.choice([4, 37, 300, 40_000]), generator=generator) * 99).to(dtype)
            for generator in (
                torch.Generator().manual_seed(chance.getrandbits(32)) for _ in range(6)
            )
        ]
        cases.append([(x, chance.sample(range(4), chance.randint(1, 4))) for x in tensors])

    def metrics_of(rank):
        return {
            str(i): gatherd.norm([x.clone() for x, holders in case if rank in holders])
            for i, case in enumerate(cases)
        }

    expected = [torch.cat([x for x, _ in case]).double().norm().item() for case in cases]
    assert list(reduce_on(job, 4, metrics_of).values()) == pytest.approx(expected, rel=1e-12)


def test_tensors_with_equal_norms_are_not_taken_for_copies(job):
    """Each rank has another arrangement of the same bits, in each of many small patterns."""
    patterns = [[bit == "1" for bit in f"{number:09b}"] for number in range(1, 511)]

    def metrics_of(rank):
        own = np.array(patterns[rank::4], np.float32)
        return {"masks": gatherd.norm(list(own)), "signs": gatherd.norm(list(2 * own - 1))}

    result = reduce_on(job, 4, metrics_of)
    assert result == pytest.approx({"masks": np.sum(patterns) ** 0.5, "signs": (510 * 9) ** 0.5})


def test_equal_constants_follow_the_other_tensors(job):
    ones, shared = np.ones(4), np.array([3.0, 4.0])

    def metrics_of(rank):
        return {
            "copies": gatherd.norm([shared, ones, ones, np.zeros(2)]),
            "shards": gatherd.norm([shared * (rank + 1), ones]),
            "pairs": gatherd.norm([shared * (rank // 2 + 1), ones]),
            "zeros": gatherd.norm(np.zeros(3)),
            "own numbers": gatherd.norm(rank),
            "masked": gatherd.norm(np.array([3, 4, rank]), where=np.array([1, 1, 0])),
            "said": gatherd.norm(shared, replicas=1),
            "nan": gatherd.norm([ones, np.array([math.nan])]),
        }

    squares = [25 + 8, 25 * 30 + 16, 25 * 5 + 8, 0, 14, 25, 100, math.nan]
    results = list(reduce_on(job, 4, metrics_of).values())
    assert results == pytest.approx(np.sqrt(squares), nan_ok=True)


def test_where_nothing_shows_the_copies_there_is_an_error_and_no_number(job):
    def body(w):
        shared = np.array([3.0, 4.0])
        values = 2.5, np.ones(4), [shared, shared * (w.rank + 2), np.ones(4)]
        return [str(error_of(w.reduce, {"x": gatherd.norm(value)})) for value in values]

    assert all("pass replicas=1 if each counts" in error for error in job.run_threads(2, body)[0])


def test_replicas_that_not_all_report(job):
    def body(w):
        def metrics(replicas, reporters):
            x = np.array([3, 4]) if w.rank < reporters else None
            return {
                f.__name__: f(x, replicas=replicas)
                for f in (gatherd.norm, gatherd.sum, gatherd.stats)
            }

        results = [w.reduce(metrics(*case)) for case in ((4, 1), (4, 3), (4, 4), (2, 2))]
        results.append(w.reduce(metrics(4, 4), group=w.group([0, 1] if w.rank < 2 else [2, 3])))
        assert [(r["norm"], r["sum"], r["stats/count"]) for r in results] == [(5, 7, 2)] * 5
        assert "replicas=2 and 3 reports" in str(error_of(w.reduce, metrics(2, 3)))

    job.run_threads(4, body)


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_the_same_tensors_again_replace_and_others_add(job, make):
    a, b, accumulator = make([0.0, 0.0]), make([12.0]), gatherd.Accumulator()
    with job.connect() as w:
        for value in (math.nan, 30.0, 3.0):
            a[:] = make([value, 4.0])
            w.log({"list": gatherd.norm([a, b]), "said": gatherd.norm(a, replicas=1)}, step=0)
            for tensor in (a, b):
                w.log({"in turn": gatherd.norm(tensor)}, step=0)
            accumulator.add({"accumulated": gatherd.norm(a)})
        for _ in range(4):
            # Each may lie where the one before it lay.
            w.log({"fresh": gatherd.norm(make([3.0, 4.0]))}, step=0)
        for mask in ([1, 0], [0, 1]):
            w.log({"masked": gatherd.norm(a, where=make(mask))}, step=0)
        for tensors in ([a], [a, b]):
            w.log({"growing": gatherd.norm(tensors)}, step=0)
        for tensors in ([a, b], [a]):
            w.log({"shrinking": gatherd.norm(tensors)}, step=0)
        w.log(accumulator, step=0)
        w.log({"shrinking": gatherd.norm([a])}, step=1)
    first, second = gatherd.read(job.dir)
    assert first["metrics"] == {
        **dict.fromkeys(["list", "in turn", "growing"], 13),
        **dict.fromkeys(["said", "accumulated", "masked"], 5),
        "fresh": 10,
    }
    assert "some tensors in common" in first["errors"]["shrinking"] and "nonfinite" not in first
    assert second["metrics"] == {"shrinking": 5}


def test_an_accumulator_of_very_many_tensors_still_tells_copies_from_shards(job):
    def metrics_of(rank):
        accumulator = gatherd.Accumulator()
        for i in range(1, 5001):
            accumulator.add(
                {"x": gatherd.norm([np.array([i, 0]), np.array([0, i * (-1) ** rank])])}
            )
        return accumulator

    squares = 3 * sum(i * i for i in range(5001))
    assert reduce_on(job, 2, metrics_of) == pytest.approx({"x": squares**0.5})


def test_a_sparse_gradient_counts_by_its_values(solo):
    table = torch.nn.Embedding(9, 2, sparse=True)
    for indices in ([1, 1, 4], [4]):
        table(torch.tensor(indices)).sum().backward()
        solo.log({"g": gatherd.norm([table.weight.grad, torch.tensor([3.0])])}, step=0)
        solo.log({"alone": gatherd.norm(table.weight.grad)}, step=0)
    assert solo.reduce({"g": gatherd.norm([table.weight.grad, torch.tensor([3.0])])}) == {"g": 5}
    solo.close()
    assert next(iter(gatherd.read(solo.dir)))["metrics"]["alone"] == 4
