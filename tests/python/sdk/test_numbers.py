"""The right number, through real processes."""

import itertools
import math
import struct
import time

import numpy as np
import pytest

import gatherd
from harness import error_of


def logged_and_reduced(job, per_rank):
    """The row of `log`, after checking that `reduce` gives the same on every rank."""

    def body(w):
        w.log(per_rank(w.rank), step=0)
        return w.reduce(per_rank(w.rank), step=0, phase="val")

    size = next(n for n in itertools.count(1) if not has_rank(per_rank, n))
    results = job.run(size, body)
    assert len({repr(result) for result in results}) == 1
    by_source = {row["source"]: row for row in job.rows()}
    assert len(job.rows()) == 2
    for field in ("metrics", "ranks", "nonfinite", "contributors"):
        assert by_source["log"].get(field) == by_source["reduce"].get(field)
    return by_source["log"]


def has_rank(per_rank, rank):
    try:
        return per_rank(rank) is not None
    except IndexError:
        return False


def test_keys_are_matched_by_name_not_order(job):
    row = logged_and_reduced(job, lambda r: [{"a": 1, "b": 100}, {"b": 300, "a": 3}][r])
    assert row["metrics"] == {"a": 2, "b": 200}
    assert row.keys() == {"time", "attempt", "source", "phase", "step", "ranks", "metrics"}


def test_a_key_that_a_rank_lacks_is_absent_not_zero(job):
    values = [{"loss": 1, "cat": 0.25}, {"loss": 3, "dog": 0.75}, {"loss": 5, "cat": None}]
    row = logged_and_reduced(job, lambda r: values[r])
    assert row["metrics"] == {"loss": 3, "cat": 0.25, "dog": 0.75}
    assert (row["ranks"], row["contributors"]) == (3, {"cat": 1, "dog": 1})


def test_a_mean_is_weighted(job):
    row = logged_and_reduced(job, lambda r: {"x": gatherd.mean([4.0, 1.0][r], weight=[1, 99][r])})
    assert row["metrics"] == {"x": 1.03}


def test_the_mean_of_equal_values_is_that_value(job):
    row = logged_and_reduced(
        job, lambda r: {"lr": 0.1, "w": gatherd.mean(0.7, weight=[3, 7, 11][r])}
    )
    assert row["metrics"] == {"lr": 0.1, "w": 0.7}


def test_accumulators_with_uneven_batches(job):
    def accumulated(rank):
        accumulator = gatherd.Accumulator()
        accumulator.add({"x": 1000})
        accumulator.reset()
        for value in [[1, 2, 3], [10]][rank]:
            accumulator.add({"x": value})
        return accumulator

    assert logged_and_reduced(job, accumulated)["metrics"] == {"x": 4}


def test_an_accumulator_is_left_unchanged_also_by_a_bad_add(solo):
    accumulator = gatherd.Accumulator()
    accumulator.add({"n": gatherd.sum(2)})
    assert 'key "bad"' in str(error_of(accumulator.add, {"n": gatherd.sum(5), "bad": object()}))
    solo.log(accumulator, step=0)
    assert solo.reduce(accumulator) == solo.reduce(accumulator) == {"n": 2}


def test_reducers_that_disagree_spoil_only_their_key(job):
    def body(w):
        metrics = {"x": [gatherd.sum, gatherd.mean][w.rank](1.0), "loss": [1, 3][w.rank]}
        w.log(metrics, step=0)
        return error_of(w.reduce, metrics), w.reduce({"loss": 1})

    for error, following in job.run(2, body):
        assert isinstance(error, gatherd.Mismatch) and error.ranks == [0, 1]
        assert 'key "x"' in str(error)
        assert following == {"loss": 1}
    [row] = job.rows()
    assert row["metrics"] == {"loss": 2}
    assert row["errors"] == {"x": "the ranks disagree: sum on rank 0; mean on rank 1"}


def test_one_key_with_two_shapes(job):
    def body(w):
        w.log({"aux": gatherd.mean(np.ones(2 + w.rank), elementwise=True)}, step=0)
        w.log({"aux": gatherd.mean([w.rank, 10], elementwise=True)}, step=1)

    job.run(2, body)
    first, second = job.rows()
    assert "shape [2] on rank 0" in first["errors"]["aux"]
    assert "shape [3] on rank 1" in first["errors"]["aux"]
    assert second["metrics"] == {"aux": [0.5, 10]}


def test_replicas_count_once(job):
    def metrics(rank):
        return {
            "tokens": gatherd.sum([100, 100, 60, 60][rank], replicas=2),
            "odd": gatherd.sum([7, 7, 7, 5][rank], replicas=[3, 3, 3, 1][rank]),
            "norm": gatherd.norm([3.0, 4.0], replicas=4),
        }

    result = logged_and_reduced(job, metrics)["metrics"]
    assert repr(result) == "{'tokens': 160, 'odd': 12, 'norm': 5.0}"


def test_narrow_types_are_widened_before_they_are_added(job):
    def body(w):
        import torch

        one = torch.ones((), dtype=torch.bfloat16)
        for _ in range(1000):
            w.log({"bf16": gatherd.sum(one)}, step=0)
        w.log({"fp16": gatherd.sum(np.ones(70_000 * w.rank, np.float16))}, step=0)

    job.run(2, body)
    assert [row["metrics"] for row in job.rows()] == [{"bf16": 2000, "fp16": 70_000}]


def test_large_integers_stay_exact(job):
    row = logged_and_reduced(job, lambda r: {"n": gatherd.sum([2**53, 1][r])})
    assert row["metrics"]["n"] == 9007199254740993
    assert next(gatherd.read(job.dir))["metrics"]["n"] == 9007199254740993


def test_only_a_final_overflow_is_an_error(job):
    def body(w):
        w.log({"n": gatherd.sum(2**62), "loss": 1.0}, step=0)
        return error_of(w.reduce, {"n": gatherd.sum(2**62)}), w.reduce(
            {"n": gatherd.sum([2**62, 2**62, -(2**62)][w.rank])}
        )

    for error, result in job.run(3, body):
        assert isinstance(error, gatherd.InvalidData) and "overflows int64" in str(error)
        assert result == {"n": 2**62}
    assert job.rows()[0]["metrics"] == {"loss": 1.0}
    assert "overflows int64" in job.rows()[0]["errors"]["n"]


def test_weight_zero_skips_even_a_nan(job):
    def metrics(rank):
        x = gatherd.mean([math.nan, 2.0][rank], weight=[0, 8][rank])
        return {
            "x": x,
            "nobody": gatherd.mean(1.0, weight=0),
            "empty": gatherd.sum([]),
            "none": None,
        }

    row = logged_and_reduced(job, metrics)
    assert row["metrics"] == {"x": 2.0, "nobody": None, "empty": None, "none": None}
    assert "nonfinite" not in row


def test_a_real_nan_shows_and_is_traced_to_its_rank(job):
    def metrics(rank):
        x = [1.0, math.nan, 3.0][rank]
        return {
            "mean": x,
            "max": gatherd.max(x),
            "min": gatherd.min(x),
            "inf": [1, 2, -math.inf][rank],
        }

    row = logged_and_reduced(job, metrics)
    assert row["metrics"] == {"mean": "NaN", "max": "NaN", "min": "NaN", "inf": "-Infinity"}
    assert row["nonfinite"] == {"mean": [1], "max": [1], "min": [1], "inf": [2]}
    assert repr(list(next(gatherd.read(job.dir))["metrics"].values())) == "[nan, nan, nan, -inf]"


def test_the_order_of_arrival_does_not_change_a_bit(job):
    def body(w):
        results = []
        for step, order in enumerate(itertools.permutations(range(3))):
            turns = w.group(range(3), "turns")
            for rank in order:
                if rank == w.rank:
                    metrics = {"x": gatherd.sum([1e16, 1.0, -1e16][rank])}
                    handle = w.reduce(metrics, async_op=True)
                    w.log(metrics, step=step, commit=True)
                    w.flush()
                w.barrier(group=turns)
            results.append(struct.pack("d", handle.wait()["x"]))
        return results

    assert job.run(3, body) == [[struct.pack("d", 1.0)] * 6] * 3
    assert [row["metrics"]["x"] for row in job.rows()] == [1.0] * 6


def test_pipeline_stages_make_one_row(job):
    def metrics(rank):
        return {"mem": gatherd.max([10, 30, 20, 20][rank])} | [{}, {}, {"loss": 2}, {"loss": 4}][
            rank
        ]

    assert logged_and_reduced(job, metrics)["metrics"] == {"mem": 30, "loss": 3}


def test_per_batch_averages(job):
    batches = [[{"l": 1}, {"l": None}, {"l": 5}], [{"l": 3}, {"l": 4}]]
    assert (
        job.run(2, lambda w: w.average_batches(batches[w.rank]))
        == [[{"l": 2}, {"l": 4}, {"l": 5}]] * 2
    )


def test_a_value_changed_after_the_call(job):
    with job.connect() as w:
        value = np.array([7.0])
        w.log({"x": value}, step=0)
        value[0] = 9
        del value
    assert job.rows()[0]["metrics"] == {"x": 7}


def test_votes_stats_and_nested_names(job):
    def metrics(rank):
        values = [[1.0, 2.0, math.inf], [3.0, 6.0]][rank]
        return {
            "vote": {"all": gatherd.min(rank == 0), "any": gatherd.max(rank == 0)},
            "g": gatherd.stats(values),
            "class": {3: 1.5},
        }

    assert repr(logged_and_reduced(job, metrics)["metrics"]) == repr(
        {
            "vote/all": False,
            "vote/any": True,
            "g/count": 4,
            "g/mean": 3.0,
            "g/std": math.sqrt(3.5),
            "g/min": 1.0,
            "g/max": 6.0,
            "g/nonfinite": 1,
            "class/3": 1.5,
        }
    )


def test_a_confusion_matrix_keeps_its_shape_and_type(job):
    def body(w):
        return w.reduce(
            {"m": gatherd.sum(np.eye(2, dtype=np.int32) * (w.rank + 1), elementwise=True)},
            step=0,
            phase="val",
        )

    matrix = job.run(2, body)[0]["m"]
    assert (matrix.dtype, matrix.tolist()) == (np.int64, [[3, 0], [0, 3]])
    assert job.rows()[0]["metrics"] == {"m": [[3, 0], [0, 3]]}


def test_a_pause_on_one_rank_shows_once_in_a_rate(job):
    def body(w):
        times = []
        for step in range(6):
            time.sleep(0.5 if (w.rank, step) == (0, 3) else 0.01)
            before = time.monotonic()
            for _ in range(2):
                w.log({"r": gatherd.rate(250)}, step=step)
            times.append((before, time.monotonic()))
            w.barrier()
        return times

    earliest, latest = np.max(job.run_threads(2, body), axis=0).T
    first, *rates = (row["metrics"]["r"] for row in job.rows())
    seconds = 1000 / np.array(rates)
    assert first is None
    assert all(seconds > earliest[1:] - latest[:-1] - 0.002)
    assert all(seconds < latest[1:] - earliest[:-1] + 0.002)


def test_a_quantile_of_values_that_are_all_too_small_is_an_error(solo):
    tiny = gatherd.quantiles(np.arange(1, 10) * 1e-170)
    assert "below 1e-38" in str(error_of(solo.reduce, {"q": tiny}))


def test_none_in_a_list_is_no_element_and_a_string_is_a_text(solo):
    result = solo.reduce(
        {
            "mean": [0.5, None, 1.0],
            "sum": gatherd.sum([[1, None], [2, 4]], where=[[1, 1], [1, 0]]),
            "weighted": gatherd.mean([1, None, 5], weight=[3, None, 1]),
            "all": gatherd.min([True, None]),
            "norm": gatherd.norm([[3, None], [4]]),
            "nothing": [None, None],
            "note": "warm-up",
        }
    )
    expected = {"mean": 0.75, "sum": 3, "weighted": 2.0, "all": True, "norm": 5.0}
    assert repr(result) == repr(expected | {"nothing": None, "note": "warm-up"})


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-137, 1e150, 1e160, 1e300])
def test_norm_and_std_wherever_float64_can_hold_them(job, scale):
    parts = np.random.default_rng(0).normal(size=(2, 1000))

    def body(w):
        x, accumulator = parts[w.rank] * scale, gatherd.Accumulator()
        for piece in (x[0], x[1:9], x[9::2], x[10::2]):
            accumulator.add({"n": gatherd.norm(piece, replicas=1), "s": gatherd.stats(piece)})
        copy = parts * scale
        accumulator.add({"content": gatherd.norm(copy), "copy": gatherd.norm(copy, replicas=2)})
        accumulator.add({"c": gatherd.stats(copy, replicas=2)})
        return w.reduce(accumulator)

    result = job.run_threads(2, body)[0]
    found = [result[key] / scale for key in ("n", "content", "copy", "s/std", "c/std")]
    assert found == pytest.approx([np.linalg.norm(parts)] * 3 + [parts.std()] * 2, rel=1e-12)


@pytest.mark.parametrize(
    "name", ["", "a\nb", '"q"\\', "é/∑😀", "\x1b[2J\x9b", "nul\0", "NaN", "x" * 1024]
)
def test_any_name_stays_itself(job, name):
    with job.connect() as w:
        assert w.reduce({name: 1}, step=0, phase=name) == {name: 1}
    [row] = gatherd.read(job.dir)
    assert (row["phase"], row["metrics"]) == (name, {name: 1})
