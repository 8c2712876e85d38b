"""merge, concat, allreduce and allreduce_sparse."""

import warnings

import numpy as np
import pytest
import torch

import gatherd
from gatherd import IndexedSlices
from harness import error_of


def same_error_everywhere(job, size, call):
    results = job.run_threads(size, lambda w: (error_of(call, w), w.allgather(1)))
    assert len({(type(error), str(error), tuple(error.ranks)) for error, _ in results}) == 1
    assert results[0][1] == [1] * size
    return results[0][0]


def test_an_empty_rank_takes_the_others_type(job):
    def body(w):
        part = [np.array([1, 2]), [], np.array([3])][w.rank]
        return (
            w.merge({"x": part})["x"],
            w.merge({"x": part} if w.rank != 1 else {})["x"],
            w.concat(part),
        )

    for results in job.run(3, body):
        assert [(array.dtype, array.tolist()) for array in results] == [(np.int64, [1, 2, 3])] * 3


def test_ragged_ranks_are_joined_in_rank_order_not_that_of_arrival(job):
    def body(w):
        turns = w.group([0, 1], "turns")
        if w.rank == 0:
            w.barrier(group=turns)
            return w.merge({"p": [7, 0, 9], "s": ("a", "b", "c")})
        handle = w.merge({"s": ("é",), "p": [0]}, async_op=True)
        w.barrier(group=turns)
        return handle.wait()

    assert job.run(2, body) == [{"p": [7, 0, 9, 0], "s": ("a", "b", "c", "é")}] * 2


def test_sampler_padding_is_dropped(job):
    def body(w):
        warnings.simplefilter("error")
        ids, correct = [([0, 2, 4], [1, 0, 0]), ([1, 3, 0], [0, 0, 1])][w.rank]
        return w.merge({"id": np.array(ids), "correct": correct}, unique_by="id")

    for merged in job.run(2, body):
        assert (merged["id"].tolist(), np.mean(merged["correct"])) == ([0, 1, 2, 3, 4], 0.2)


def test_more_repeats_than_padding_explains_are_warned_of(solo):
    with pytest.warns(UserWarning, match="dropped 1 row with a repeated") as caught:
        assert solo.merge({"id": ["b", "a", "b"]}, unique_by="id") == {"id": ["a", "b"]}
    assert caught[0].filename == __file__


def test_ids_that_each_rank_counts_from_0_are_an_error(job):
    def body(w):
        uneven = {"id": list(range([9, 2][w.rank])), "x": [w.rank] * [9, 2][w.rank]}
        alike = {"id": [0, 1, 2], "correct": [True] * 3}
        return [error_of(w.merge, columns, unique_by="id") for columns in (uneven, alike)]

    for errors in job.run_threads(2, body):
        assert all(
            type(e) is gatherd.InvalidData and "unique in the whole" in str(e) for e in errors
        )


def test_strings_of_different_widths_and_tensors_on_a_device(job):
    def body(w):
        names = np.array([["é", "b"], ["abc"]][w.rank])
        rows = torch.full((len(names), 2), w.rank, dtype=torch.bfloat16)
        columns = {"name": names, "e": rows, "boxes": [torch.ones(3)] * len(names)}
        return w.merge(columns, unique_by="name", dst=1), w.merge(columns, device="meta")

    (nothing, moved), (merged, _) = job.run_threads(2, body)
    assert nothing is None
    assert (merged["name"].tolist(), merged["e"].dtype) == (["abc", "b", "é"], torch.bfloat16)
    assert merged["e"].tolist() == [[1, 1], [0, 0], [0, 0]]
    assert moved["e"].is_meta and moved["boxes"][0].is_meta


@pytest.mark.parametrize("dst", [None, 0])
@pytest.mark.parametrize(
    ("odd", "kind", "message"),
    [
        ({"id": [5]}, gatherd.Mismatch, 'key "x" is missing on rank 2'),
        (
            {"id": [5], "x": [1.0]},
            gatherd.Mismatch,
            "array float64[*, 2] on ranks 0, 1; list on rank 2",
        ),
        ({"id": [5], "x": np.ones((1, 3))}, gatherd.Mismatch, "float64[*, 3] on rank 2"),
        ({"id": [5], "x": np.ones((1, 2), "f4")}, gatherd.Mismatch, "float32[*, 2] on rank 2"),
        ({"id": ["5"], "x": np.ones((1, 2))}, gatherd.Mismatch, "list of strings on rank 2"),
        ({"id": [5, 6], "x": np.ones((1, 2))}, gatherd.InvalidData, 'key "x" has 1 on rank 2'),
        ({"id": [None], "x": np.ones((1, 2))}, gatherd.InvalidData, "not None on rank 2"),
    ],
)
def test_what_does_not_merge_is_the_same_error_on_every_member(job, odd, kind, message, dst):
    def call(w):
        return w.merge(
            odd if w.rank == 2 else {"id": [w.rank], "x": np.ones((1, 2))}, unique_by="id", dst=dst
        )

    error = same_error_everywhere(job, 3, call)
    assert (type(error), error.ranks) == (kind, [2])
    assert message in str(error)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_concat_on_any_axis(job, axis):
    def part(rank):
        shape = [2, 3, 4]
        shape[axis] = [2, 0, 3][rank]
        return np.asfortranarray(np.random.default_rng(rank).integers(0, 99, shape, np.int16))

    for result in job.run_threads(3, lambda w: w.concat(part(w.rank), axis)):
        np.testing.assert_array_equal(
            result, np.concatenate([part(r) for r in range(3)], axis), strict=True
        )


def test_concat_of_shapes_that_do_not_fit(job):
    error = same_error_everywhere(job, 3, lambda w: w.concat(np.ones((2, 2 + (w.rank == 1)))))
    assert isinstance(error, gatherd.Mismatch) and error.ranks == [1]


def test_allreduce_adds_at_full_width_and_keeps_the_type(job):
    def body(w):
        return [
            w.allreduce(np.array([[2048, 1, 1][w.rank]], np.float16)),
            w.allreduce(np.array([[1e16, 1.0, -1e16][w.rank]])),
            w.allreduce(np.array([w.rank, 2], np.int32), "mean"),
            w.allreduce(np.array([True, w.rank == 0])),
            w.allreduce(np.array([True, w.rank == 0]), "min"),
            w.allreduce(np.array([[1, np.nan, 3][w.rank]], np.float32), "max"),
            w.allreduce(w.rank),
        ]

    expected = [
        ("f2", [2050]),
        ("f8", [1]),
        ("f8", [1, 2]),
        ("i8", [3, 1]),
        ("?", [True, False]),
        ("f4", [np.nan]),
        ("i8", 3),
    ]
    for result, (dtype, values) in zip(job.run(3, body)[1], expected, strict=True):
        np.testing.assert_array_equal(result, np.array(values, dtype), strict=True)


def test_allreduce_does_not_wrap_around(job):
    error = same_error_everywhere(job, 2, lambda w: w.allreduce(np.array([200], np.uint8)))
    assert isinstance(error, gatherd.InvalidData) and "overflows uint8" in str(error)


def test_average_batches_keeps_shapes_and_nones(job):
    def body(w):
        return w.average_batches(
            [{"v": np.array([[w.rank, 1]]), "t": np.float32(w.rank), "n": None}] * w.rank
        )

    first, second = job.run(3, body)[0]
    assert (first["v"].tolist(), first["t"], first["n"]) == ([[1.5, 1]], 1.5, None)
    assert (second["v"].tolist(), second["t"]) == ([[2, 1]], 2)


SPARSE = [
    IndexedSlices([1, 4, 4], [1, 2, 3], [8]),
    IndexedSlices([], [], [8]),
    IndexedSlices([4, 7], [10, -1], [8]),
]


def test_sparse(job):
    def body(w):
        slices = SPARSE[w.rank]
        wide = IndexedSlices(np.array([w.rank // 2], np.int32), np.ones((1, 2), np.float32), (2, 2))
        return [
            w.allreduce_sparse(slices),
            w.allreduce_sparse(slices, "mean", coalesce=True),
            *w.allreduce_sparse([slices, wide], coalesce=True),
        ]

    for results in job.run(3, body):
        assert [(r.indices.tolist(), r.values.tolist(), r.dense_shape) for r in results] == [
            ([1, 4, 4, 4, 7], [1, 2, 3, 10, -1], (8,)),
            ([1, 4, 7], [1 / 3, 5, -1 / 3], (8,)),
            ([1, 4, 7], [1, 15, -1], (8,)),
            ([0, 1], [[2, 2], [1, 1]], (2, 2)),
        ]
        assert (results[3].indices.dtype, results[3].values.dtype) == (np.int32, np.float32)


@pytest.mark.parametrize(
    ("odd", "kind", "message"),
    [
        (IndexedSlices([8], [1], [8]), gatherd.InvalidData, "index 8 is out of range"),
        (IndexedSlices([-1], [1], [8]), gatherd.InvalidData, "index -1 is out of range"),
        (IndexedSlices([1, 2], [1], [8]), gatherd.InvalidData, "not numbers of the shape [2]"),
        (IndexedSlices([1.0], [1], [8]), gatherd.InvalidData, "not a row of integers"),
        (IndexedSlices([1], [1], [9]), gatherd.Mismatch, "dense_shape differs"),
        (IndexedSlices([1], [1.0], [8]), gatherd.Mismatch, "float64 on rank 1"),
        ([], gatherd.Mismatch, "the number of slices differs"),
    ],
)
def test_slices_that_do_not_fit_are_the_same_error_on_every_member(job, odd, kind, message):
    error = same_error_everywhere(
        job, 3, lambda w: w.allreduce_sparse(odd if w.rank == 1 else SPARSE[w.rank])
    )
    assert (type(error), error.ranks) == (kind, [1])
    assert message in str(error)
