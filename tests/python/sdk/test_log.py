"""When rows are written, and what `log` does with what it cannot use."""

import os
import signal
import threading
from fractions import Fraction

import numpy as np
import pytest

import gatherd
from harness import error_of, wait_for


def test_a_row_is_written_once_every_rank_has_finished_its_step(job):
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        assert a.latest() is None
        a.log({"x": 1}, step=0, commit=True)
        b.log({"x": 3}, step=0)
        assert a.flush() and b.flush()
        assert b.latest() is None and job.rows() == []
        b.log({"x": 5}, step=0)
        b.log({"x": 0}, step=1)
        b.flush()
        assert b.latest()["metrics"] == {"x": 3}
        assert wait_for(a.latest) == wait_for(job.rows)[0]
        assert a.latest("val") is None
    assert [(row["step"], row["ranks"]) for row in job.rows()] == [(0, 2), (1, 1)]


def test_each_phase_has_its_own_steps(job):
    with job.connect() as w:
        w.log({"x": 1}, step=100)
        w.log({"x": 2}, step=0, phase="val")
        w.log({"x": 3}, step=100)
    assert {row["phase"]: row["metrics"]["x"] for row in job.rows()} == {"train": 2, "val": 2}


def test_a_slow_rank_is_missing_after_patience_until_it_finishes_the_step(job):
    job.start_chief("--patience", 0.2)
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        b.log({"x": 3}, step=0)
        b.flush()
        a.log({"x": 1}, step=0, commit=True)
        wait_for(job.rows)
        for value in (7, 9):
            b.log({"x": value}, step=0, commit=value == 9)
    on_time, *_, whole = job.rows()
    assert (on_time["metrics"], on_time["missing"]) == ({"x": 2}, [1])
    assert (whole["metrics"], whole["amends"], "missing" in whole) == ({"x": 5}, True, False)


def test_logging_on_one_rank_alone_is_ordinary(job):
    job.start_chief("--patience", 0.2)
    with job.connect(0, 2) as a, job.connect(1, 2):
        a.log({"x": 1}, step=0, commit=True)
        [row] = wait_for(job.rows)
    assert row["ranks"] == 1 and "missing" not in row


def test_logging_at_different_rates_never_stalls_the_trainers_own_barrier(job):
    barrier = threading.Barrier(2, timeout=60)

    def body(w):
        for step in range(100):
            if w.rank == 0 or step % 50 == 0:
                w.log({"x": step}, step=step)
            barrier.wait()

    job.run_threads(2, body)
    assert [row["step"] for row in job.rows()] == list(range(100))


def test_per_rank_values(job):
    job.start_chief("--per-rank", "mem/*", "--per-rank", "loss")
    job.run(
        3,
        lambda w: w.log(
            {"mem/peak": gatherd.max(w.rank) if w.rank != 1 else None, "loss": 2.0, "lr": 1}, step=0
        ),
    )
    assert job.rows()[0]["per_rank"] == {"mem/peak": [0, None, 2], "loss": [2.0, 2.0, 2.0]}


BAD_VALUES = {
    "object": (object(), "object is not a number"),
    "complex": (np.ones(2, complex), "complex128 is not supported"),
    "time": (np.timedelta64(1, "s"), "timedelta64"),
    "ragged": ([[1], [2, 3]], "ValueError"),
    "masked": (np.ma.masked_invalid([1.0, np.nan]), "masked array"),
    "mask": (gatherd.mean(np.ones(3), where=np.ones(4, bool)), "where has the shape [4]"),
    "one weight": (gatherd.mean(np.ones(3), weight=2), "weight has the shape []"),
    "negative": (gatherd.mean(1.0, weight=-1), "a weight is negative"),
    "huge": (gatherd.sum(2**70), "overflows int64"),
    "replicas": (gatherd.sum(1, replicas=0), "replicas is 0"),
    "cells": (gatherd.sum(np.zeros(2**20 + 1, bool), elementwise=True), "the limit is 1048576"),
    "n" * 1025: (1.0, "the limit is 1024"),
}


@pytest.mark.parametrize("key", BAD_VALUES, ids=lambda key: key[:12])
def test_a_bad_value_is_skipped_counted_and_named(job, capfd, key):
    value, cause = BAD_VALUES[key]
    with job.connect() as w:
        for step in range(3):
            w.log({key: value, "good": 1.0}, step=step)
    [warning] = capfd.readouterr().err.splitlines()
    assert f'key "{key[:12]}' in warning and cause in warning
    assert [row["metrics"] for row in job.rows()] == [{"good": 1.0}] * 3
    assert "skipped 3 values" in job.chief_log()
    assert job.attempts()[0]["ranks"][0]["skipped_values"] == 3


def test_a_dict_that_contains_itself_is_skipped(job, capfd):
    metrics = {"good": 1.0, 5: 2.0}
    metrics["self"] = metrics
    with job.connect() as w:
        w.log(metrics, step=0)
    assert job.rows()[0]["metrics"]["self/good"] == 1.0
    warnings = capfd.readouterr().err
    assert "nested more than 16 deep" in warnings and "name must be a str, not int" in warnings


def test_strict_raises_instead_of_warning(job):
    with job.connect(strict=True) as w:
        assert isinstance(error_of(w.log, {"good": 1, "x": object()}, step=0), TypeError)
        w.log({"x": 1}, step=1, commit=True)
        assert "already finished step 1" in str(error_of(w.log, {"x": 2}, step=1))
    assert "closed" in str(error_of(w.log, {"x": 1}, step=2))
    assert [row["metrics"] for row in job.rows()] == [{"x": 1}]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"metrics": [1.0], "step": 0}, TypeError, "metrics must be a dict"),
        ({"metrics": {}, "step": 1.5}, TypeError, "step must be an integer, not float"),
        ({"metrics": {}, "step": -1}, ValueError, "step is -1"),
        ({"metrics": {}, "step": 0, "phase": None}, TypeError, "phase must be a str"),
    ],
)
def test_a_call_that_can_never_work_raises(solo, arguments, kind, message):
    with pytest.raises(kind, match=message):
        solo.log(**arguments)


def test_threads_may_log_at_once(job):
    with job.connect() as w:
        threads = [
            threading.Thread(
                target=lambda: [w.log({"n": gatherd.sum(1)}, step=0) for _ in range(20_000)]
            )
            for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [row["metrics"] for row in job.rows()] == [{"n": 80_000}]


def test_a_full_worker_drops_the_oldest_steps_and_counts_them(job, capfd):
    chief = job.start_chief()
    metrics = {f"{index:01000}": 1.0 for index in range(10)}
    with job.connect() as w:
        os.kill(chief.pid, signal.SIGSTOP)
        for step in range(9000):
            w.log(metrics, step=step)
        os.kill(chief.pid, signal.SIGCONT)
    steps = [row["step"] for row in gatherd.read(job.dir)]
    dropped = job.attempts()[0]["ranks"][0]["dropped_calls"]
    assert dropped > 0 and len(steps) + dropped == 9000
    assert steps == sorted(set(steps)) and steps[-1] == 8999
    assert "buffer is full" in capfd.readouterr().err


def test_strict_waits_for_room_and_drops_nothing(job):
    chief = job.start_chief()
    metrics = {f"{index:01000}": 1.0 for index in range(10)}
    with job.connect(strict=True, timeout=1) as w:
        os.kill(chief.pid, signal.SIGSTOP)
        with pytest.raises(gatherd.Timeout, match="room for log"):
            for step in range(9000):
                w.log(metrics, step=step)
        os.kill(chief.pid, signal.SIGCONT)
    assert [row["step"] for row in gatherd.read(job.dir)] == list(range(step))


def test_a_full_chief_writes_its_oldest_rows_early(job):
    job.start_chief("--max-log-bytes", "64KiB", "--patience", 600)
    with job.connect(0, 2) as fast, job.connect(1, 2) as slow:
        slow.log({"x": 0}, step=0)
        slow.flush()
        for step in range(2000):
            fast.log({"x": 1}, step=step)
        assert wait_for(job.rows)[0]["missing"] == [1]
    assert [row["step"] for row in job.rows()] == list(range(2000))
    wait_for(lambda: "max_log_bytes" in job.chief_log())


def test_a_step_may_be_any_number_with_a_whole_value(job):
    with job.connect() as w:
        for step in (512.0, np.float32(513), Fraction(514), np.array(515.0)):
            w.log({"x": 1}, step=step)
        w.reduce({"x": 1}, step=1e3, phase="val")
        for step in (0.5, float("nan"), float("inf"), "1"):
            assert "step must be an integer" in str(error_of(w.log, {}, step=step))
    assert sorted(repr(row["step"]) for row in job.rows()) == ["1000", "512", "513", "514", "515"]
