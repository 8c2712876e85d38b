"""A call that repeats its keys goes by a plan, which must show in nothing but its speed."""

import collections
import math
import random
import struct

import pytest
import torch

import gatherd
from harness import error_of, wait_for


def bits_of(metrics):
    return [(key, struct.pack("d", value)) for key, value in metrics.items()]


def changing_calls(seed, rank):
    """Mostly the same keys, and now and then others, another order or another kind of value."""
    shapes, numbers = random.Random(seed), random.Random(f"{seed} {rank}")
    for _ in range(150):
        keys = [f"key {index}é" for index in range(shapes.choice([4, 4, 4, 4, 5]))]
        if shapes.random() < 0.1:
            keys[1:] = reversed(keys[1:])
        special = [-0.0, 1e300, -1e300, 5e-324, math.nan, math.inf]
        call = {key: numbers.choice([numbers.gauss(0, 1)] * 20 + special) for key in keys}
        scalar = torch.tensor(numbers.random())
        odd = [scalar, torch._neg_view(scalar), scalar.double().requires_grad_(), 3, scalar.half()]
        if numbers.random() < 0.3:
            call[numbers.choice(keys)] = numbers.choice(odd)
        yield call


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize("seed", range(3))
def test_results_and_rows_have_the_bits_of_calls_that_have_no_plan(job, either_transport, seed):
    def body(w):
        for step, call in enumerate(changing_calls(seed, w.rank)):
            # Only a plain dict gets a plan, and only a round with no row goes around the tally.
            unplanned = collections.OrderedDict((key, float(value)) for key, value in call.items())
            expected = w.reduce(unplanned, step=step, phase="expected")
            assert bits_of(w.reduce(call)) == bits_of(expected)
            w.log(call, step)

    job.run_threads(3, body)
    expected, logged = (
        [bits_of(row["metrics"]) for row in gatherd.read(job.dir) if row["phase"] == phase]
        for phase in ("expected", "train")
    )
    assert len(logged) == 150 and logged == expected


def test_what_the_caller_keeps_of_a_result_or_does_to_it_stays_as_it_is(solo):
    kept, whole = [], []
    for step in range(9):
        result = solo.reduce({"a": step + 0.5, "b": -1.0 * step})
        assert result == {"a": step + 0.5, "b": -step}
        kept.append(result["a"])
        whole.append(result) if step % 3 == 0 else result.clear()
    assert kept == [step + 0.5 for step in range(9)]
    assert [result["b"] for result in whole] == [0, -3, -6]


def test_errors_in_a_planned_round_are_those_of_any_other(job):
    def body(w):
        values = {"a": 1.0, "b": 2.0}
        errors = []
        for call in (
            lambda: w.reduce(values, tag=str(w.rank)),
            lambda: w.reduce(values if w.rank else {"a": gatherd.sum(1.0), "b": 2.0}),
            lambda: w.reduce(values if w.rank else {"a": 1.0, "b": object()}),
            lambda: w.reduce(values, step=1) if w.rank else w.reduce(values),
        ):
            assert w.reduce(values) == w.reduce(values) == values
            errors.append(type(error_of(call)).__name__)
        if w.rank == 0:
            return [*errors, error_of(w.reduce, values, timeout=0.01).ranks]
        wait_for(lambda: "timed out" in job.chief_log())
        return errors

    assert job.run_threads(2, body) == [
        ["Mismatch", "Mismatch", "UnsupportedType", "Mismatch", [1]],
        ["Mismatch", "Mismatch", "Mismatch", "InvalidArgument"],
    ]
