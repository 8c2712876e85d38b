"""`quantiles` and `histogram`, against NumPy."""

import math

import numpy as np
import pytest
import torch

import gatherd
from harness import error_of

LEVELS = {0: "p0", 0.001: "p0.1", 0.07: "p7", 0.25: "p25", 0.5: "p50", 0.999: "p99.9", 1: "p100"}


def drawn(seed):
    random = np.random.default_rng(seed)
    size = int(random.choice([1, 2, 7, 100, 600, 5000, 70_000]))
    scale = 10.0 ** random.integers(-30, 30)
    return [
        lambda: random.normal(size=size) * scale,
        lambda: (random.normal(size=size) * scale).astype(np.float32),
        lambda: random.lognormal(0, 8, size).astype(np.float32) * random.choice([-1, 0, 1], size),
        lambda: random.normal(100, 0.5, size).astype(np.float16),
        lambda: random.integers(-(2**62), 2**62, size),
        lambda: random.integers(0, 5000, size, dtype=np.int32),
        # Numbers that lie just where the rounding changes.
        lambda: 1 + random.integers(0, 512, size) / 256 + random.choice([-1e-9, 0, 1e-9], size),
    ][seed % 7]()


def both(x, **options):
    return {
        "q": gatherd.quantiles(x, list(LEVELS), **options),
        "h": gatherd.histogram(x, **options),
    }


def plain(result):
    return {key: np.asarray(value).tolist() for key, value in result.items()}


def test_generated_data_against_numpy(solo):
    for seed in range(210):
        x = drawn(seed)
        result, wide = solo.reduce(both(x)), x.astype(np.float64)
        for level, name in LEVELS.items():
            exact = np.quantile(wide, level, method="inverted_cdf")
            tolerance = 0 if level in (0, 1) else 0.004 * abs(exact)
            assert abs(result[f"q/{name}"] - exact) <= tolerance, (seed, level)
        edges, counts = result["h/edges"], result["h/counts"]
        assert (edges[0], edges[-1]) == (wide.min(), wide.max()) and len(counts) <= 64
        assert counts.dtype == np.int64
        assert counts.tolist() == np.histogram(wide, edges)[0].tolist(), seed


def test_bfloat16_and_small_integers_are_exact(solo):
    levels = np.linspace(0, 1, 101)
    for x in (torch.randn(999).bfloat16(), torch.randint(-256, 257, (100,)), torch.rand(50) > 0.5):
        result = solo.reduce({"x": gatherd.quantiles(x, levels)})
        assert list(result) == [f"x/p{percent}" for percent in range(101)]
        assert (
            list(result.values()) == np.quantile(x.double(), levels, method="inverted_cdf").tolist()
        )


def test_any_split_over_ranks_calls_and_lists_gives_the_same_result(job):
    def body(w):
        results = []
        for seed in range(42):
            x, random = drawn(seed), np.random.default_rng(seed)
            whole = w.reduce(both(x) if w.rank == 0 else {})
            parts = np.split(random.permutation(x), np.sort(random.integers(0, len(x) + 1, 8)))
            first, *others = parts[w.rank :: 3]
            accumulator = gatherd.Accumulator()
            accumulator.add(both(first))
            accumulator.add(both(others))
            assert plain(w.reduce(accumulator)) == plain(whole)
            w.log(both(others), step=seed)
            w.log(both(first), step=seed)
            results.append(plain(whole))
        return results

    assert job.run_threads(3, body)[0] == [row["metrics"] for row in job.rows()]


def test_q_may_be_a_tensor(solo):
    result = solo.reduce({"x": gatherd.quantiles(range(1, 11), torch.tensor([0.1, 0.9]))})
    assert result == {"x/p10": 1, "x/p90": 9}


def test_nonfinite_masked_and_absent_elements(job):
    x = np.array([math.nan, 3, math.inf, 1, 2, 900])
    with job.connect() as w:
        w.log(both(x, where=np.arange(6) < 5), step=0)
        for step, nothing in enumerate([None, x[:0], x[:1]], 1):
            w.log(
                {"q": gatherd.quantiles(nothing, 0.5), "h": gatherd.histogram(nothing)}, step=step
            )
    first, *others = job.rows()
    metrics = first["metrics"]
    assert (
        metrics["q/p50"],
        metrics["q/p100"],
        sum(metrics["h/counts"]),
        metrics["h/nonfinite"],
    ) == (2, 3, 3, 2)
    assert first["nonfinite"] == {"q": [0], "h": [0]}
    empty = {"q/p50": None, "h/edges": None, "h/counts": None}
    assert [row["metrics"] for row in others] == [empty | {"h/nonfinite": n} for n in (0, 0, 1)]


def test_replicas_count_once_also_beside_other_values(job):
    def body(w):
        x, replicas = ([1, 1, 9], 2) if w.rank < 2 else ([5, 5], 1)
        return plain(
            w.reduce(both(x, replicas=replicas) | {"s": gatherd.stats(x, replicas=replicas)})
        )

    result = job.run_threads(3, body)[0]
    assert (result["q/p25"], result["q/p50"], result["s/count"]) == (1, 5, 5)
    assert [count for count in result["h/counts"] if count] == [2, 2, 1]
    assert result["s/std"] == pytest.approx(np.std([1, 1, 9, 5, 5]), rel=1e-14)


def test_numbers_beyond_float32_are_counted_but_have_no_quantile(solo):
    x = [1, 1e100, 1e200, 1e300]
    assert solo.reduce({"x": gatherd.quantiles(x, [0.25, 1])}) == {"x/p25": 1, "x/p100": 1e300}
    result = solo.reduce({"x": gatherd.histogram(x)})
    assert result["x/counts"].tolist() == np.histogram(x, result["x/edges"])[0].tolist()
    assert "scale the values" in str(error_of(solo.reduce, {"x": gatherd.quantiles(x, 0.5)}))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (gatherd.quantiles(1, 50), "q has 50, and must be from 0 to 1"),
        (gatherd.quantiles(1, [0.5, math.nan]), "must be from 0 to 1"),
        (gatherd.quantiles(1, []), "q has 0 numbers"),
        (gatherd.quantiles(1, "median"), "q must hold numbers"),
        (gatherd.mean(1, then="log"), 'must be "exp" or "sqrt"'),
        (gatherd.mean(1, then=math.exp), "then must be a str"),
        (gatherd.text("é" * 32769), "65538 bytes; the limit is 64 KiB"),
        (gatherd.text(3), "a text must be a str"),
    ],
    ids=range(8),
)
def test_a_bad_option_costs_log_only_its_key(job, capfd, bad, message):
    with job.connect() as w:
        error = str(error_of(w.reduce, {"bad": bad}))
        w.log({"bad": bad, "good": 1}, step=0)
    assert 'key "bad"' in error and message in error and message in capfd.readouterr().err
    assert [row["metrics"] for row in job.rows()] == [{"good": 1}]


def test_ranks_that_disagree_on_q_or_then(job):
    def body(w):
        odd = w.rank == 1
        metrics = {
            "q": gatherd.quantiles(1, 0.9 if odd else 0.5),
            "then": gatherd.mean(1, then=None if odd else "exp"),
            "order": gatherd.quantiles(1, [1, 0] if odd else [0, 1, 1]),
        }
        w.log(metrics, step=0)
        return error_of(w.reduce, metrics)

    error = job.run_threads(3, body)[0]
    assert isinstance(error, gatherd.Mismatch) and error.ranks == [1]
    [row] = job.rows()
    assert row["metrics"] == {"order/p0": 1, "order/p100": 1}
    assert "quantiles with q=(0.9) on rank 1" in row["errors"]["q"]
    assert 'mean with then="exp" on ranks 0, 2; mean on rank 1' in row["errors"]["then"]


def test_then_is_a_function_of_the_global_mean(job):
    def body(w):
        x = [[1.0], [2.0, 6.0]][w.rank]
        each = gatherd.mean([4, 9 * 2 * w.rank], elementwise=True, then="sqrt")
        return plain(
            w.reduce(
                {
                    "ppl": gatherd.mean(x, then="exp"),
                    "each": each,
                    "none": gatherd.mean(None, then="exp"),
                }
            )
        )

    assert job.run_threads(2, body)[1] == {"ppl": math.exp(3), "each": [2, 3], "none": None}
