import math
import random
from fractions import Fraction

import gatherd


def test_sums_over_ranks_are_rounded_once(job):
    choose = random.Random(0)
    columns = {}
    for key in range(50):
        large = [choose.uniform(-1, 1) * 10.0 ** choose.randint(-300, 300) for _ in range(2)]
        columns[f"x{key}"] = choose.sample(
            [*large, *(-x for x in large), choose.random(), 1e-17], 6
        )

    def body(w):
        own = {key: gatherd.sum(column[w.rank]) for key, column in columns.items()}
        w.log(own, step=0)
        return w.reduce(own), w.reduce(
            {"x": 1e15 + w.rank % 2, "y": gatherd.stats(1e15 + w.rank % 2)}
        )

    expected = {key: math.fsum(column) for key, column in columns.items()}
    for sums, others in job.run_threads(6, body):
        assert sums == expected
        assert (Fraction(others["x"]), others["y/std"]) == (10**15 + Fraction(1, 2), 0.5)
    assert job.rows()[0]["metrics"] == expected


def test_a_row_is_whole_though_its_calls_would_not_fit_in_the_chiefs_memory(job):
    ranks, keys = 48, [f"layers.{index}/norm" for index in range(8000)]
    job.start_chief("--max-log-bytes", 8 * 2**20)

    def body(w):
        w.log(dict.fromkeys(keys, w.rank) | {"loss": w.rank}, step=0)
        assert w.flush()
        w.barrier()

    job.run_threads(ranks, body)
    [row] = job.rows()
    assert (row["ranks"], set(row["metrics"].values()), len(row["metrics"])) == (
        ranks,
        {23.5},
        8001,
    )
    assert row["extremes"]["loss"] == {"min": 0, "min_rank": 0, "max": 47, "max_rank": 47}
