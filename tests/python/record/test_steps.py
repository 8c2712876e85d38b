"""Steps that go back, stray or come late, from `log` to `export`."""

import json
import os
import re
import signal

import pytest

import gatherd
import wire
from harness import cli, wait_for


def roll_back(w):
    for step in range(10):
        w.log({"loss": 99 if step >= 5 else 7, "tokens": gatherd.sum(10)}, step=step)
    for step in range(5, 13):
        w.log({"loss": 1 + 2 * w.rank, "tokens": gatherd.sum(10)}, step=step)


ROLLED_BACK = {step: 7 if step < 5 else 2 for step in range(13)}


def test_a_rollback_replaces_the_curve_and_export_says_so(job):
    job.run(2, roll_back)
    assert job.curve("loss") == ROLLED_BACK
    assert job.curve("tokens") == dict.fromkeys(range(13), 20)
    assert {row["metrics"]["loss"] for row in job.rows()} == {7, 99, 2}
    note = cli("export", job.dir).stderr
    assert 'left out 10 values that a rewind or a later attempt replaced, first "loss"' in note
    assert 'step 5 of phase "train" rewinds "loss" and 1 more key' in job.chief_log()
    assert "(rewinds)" in cli("tail", job.dir).stdout


def test_ranks_that_roll_back_far_apart_in_time_are_not_mixed(job):
    job.start_chief("--patience", 0.1)
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        roll_back(a)
        wait_for(lambda: any(row["step"] == 11 for row in job.rows()))
        roll_back(b)
    assert job.curve("loss") == ROLLED_BACK


def test_a_rollback_that_ends_early_leaves_nothing_of_the_old_curve(job):
    with job.connect() as w:
        for step, loss in [*((step, 9) for step in range(10)), (4, 1), (5, 1)]:
            w.log({"loss": loss}, step=step)
    assert job.curve("loss") == {0: 9, 1: 9, 2: 9, 3: 9, 4: 1, 5: 1}


def test_a_resumed_attempt_ends_the_curve_and_all_shows_every_row(job):
    for steps, value in ((range(16), 9), (range(10, 13), 5)):
        with job.connect() as w:
            for step in steps:
                w.log({"x": value}, step=step)
    assert job.curve("x") == {step: 9 if step < 10 else 5 for step in range(13)}
    everything = cli("export", "--all", "--format", "jsonl", job.dir)
    assert list(map(json.loads, everything.stdout.splitlines())) == job.rows()
    assert len(job.rows()) == 19 and everything.stderr == ""
    assert cli("export", "--all", job.dir).stdout.count("\n") == 20


def test_a_key_whose_step_is_the_epoch_is_combined_and_disturbs_no_other(job):
    def body(w):
        for step in range(200):
            w.log({"loss": step}, step=step)
            if step in (99, 199):
                w.log({"acc": 10 * w.rank}, step=10 * (step // 100))

    job.run(2, body)
    assert job.curve("acc") == {0: 5, 10: 5}
    assert job.curve("loss") == {step: step for step in range(200)}
    assert cli("export", job.dir).stderr == ""


@pytest.mark.parametrize("strays", [[0], [0, 1]])
def test_a_stray_step_costs_the_later_ones_nothing(job, strays):
    def body(w):
        for step in range(10):
            if step == 3 and w.rank in strays:
                w.log({"x": 0}, step=10**6, commit=True)
            w.log({"x": 1 + 2 * w.rank}, step=step)

    job.run(2, body)
    assert job.curve("x") == dict.fromkeys(range(10), 2) | {10**6: 0}


def test_values_that_only_come_out_of_order_replace_nothing(job):
    def body(w):
        w.log({"acc": 0.75}, step=200)
        w.log({"acc": 0.5}, step=100)

    job.run(2, body)
    assert job.curve("acc") == {100: 0.5, 200: 0.75}


def test_a_slow_rank_amends_the_row_that_was_written_without_it(job):
    job.start_chief("--patience", 0.1)
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        a.log({"x": 1}, step=0, commit=True)
        wait_for(job.rows)
        b.log({"x": 3}, step=0)
    first, second = job.rows()
    assert (first["metrics"], first["ranks"], "amends" in first) == ({"x": 1}, 1, False)
    assert (second["metrics"], second["ranks"], second["amends"]) == ({"x": 2}, 2, True)
    assert job.curve("x") == {0: 2}


def test_beyond_the_reach_of_amending_a_row_is_late_and_only_fills_gaps(job, capfd):
    job.start_chief("--patience", 0.1, "--max-log-bytes", "64KiB")
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for step in range(1000):
            a.log({"x": 1}, step=step, commit=True)
        wait_for(lambda: len(job.rows()) == 1000)
        b.log({"x": 3, "y": 3}, step=0)
    assert job.rows()[-1]["late"] and (job.curve("x")[0], job.curve("y")) == (1, {0: 3})
    assert "left out 1 value that came too late" in cli("export", job.dir).stderr
    assert "could not be amended any more" in capfd.readouterr().err


def test_a_row_says_that_a_rank_dropped_its_calls(job):
    chief = job.start_chief()
    large = {f"{index:01000}": 1.0 for index in range(10)}
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        os.kill(chief.pid, signal.SIGSTOP)
        for step in range(9000):
            a.log({"x": 1}, step=step)
            b.log({"x": 3} | large, step=step)
        os.kill(chief.pid, signal.SIGCONT)
    rows = cli("export", "--format", "jsonl", "--keys", "x", job.dir).stdout.splitlines()
    kinds = {(row["metrics"]["x"], *row.get("dropped", [])) for row in map(json.loads, rows)}
    assert len(rows) == 9000 and kinds == {(2,), (1, 1)}


def test_folds_in_a_loop_are_attempts_of_their_own_however_late_a_rank_is(job):
    def folds(w):
        rank, directory = w.rank, w.dir
        for fold in range(3):
            with w if fold == 0 else gatherd.connect(dir=directory, rank=rank, world_size=2) as w:
                w.log({"x": 10 * fold + rank}, step=0)

    early = job.start(0, 2, folds)
    wait_for(lambda: len(re.findall(r"rank 0 .* left", job.chief_log())) == 3)
    job.start(1, 2, folds).result()
    early.result()
    rows = sorted((row["attempt"], row["metrics"]["x"]) for row in job.rows())
    assert rows == [(0, 0.5), (1, 10.5), (2, 20.5)]
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"] * 3


def test_a_phase_too_many_costs_only_its_own_calls(job):
    def body(w):
        for index in range(255):
            w.log({"x": 1}, step=0, phase=f"{w.rank}-{index}")
        w.flush()
        w.barrier()
        w.log({"x": 1}, step=1, phase="train")

    job.start_chief("--no-tensorboard")
    with job.connect(17, 18) as first:
        first.log({"x": 1}, step=0)
        first.flush()
        handle = first.barrier(async_op=True)
        job.run_threads(17, body, world_size=18)
        handle.wait()
    dropped = sum(rank.get("dropped_calls", 0) for rank in job.attempts()[0]["ranks"])
    assert len({row["phase"] for row in job.rows()}) == 4096 and dropped == 17 * 255 - 4095
    assert [row["ranks"] for row in job.rows() if row["phase"] == "train"] == [1, 17]


def test_a_worker_that_tells_no_passes_never_has_two_passes_mixed(job):
    job.start_chief()
    with wire.RawWorker(job.chief_file()["local_address"]) as raw:
        raw.join(0, 1)
        for number, (step, value) in enumerate([(0, 99), (1, 99), (0, 1)]):
            batch = wire.log_batch(number, step, "x", value)
            raw.send(wire.contribution(number, wire.LOG, batch, group=0))
            raw.ack()
        raw.leave()
    assert [(row["metrics"]["x"], "late" in row) for row in job.rows()] == [
        (99, False),
        (99, False),
        (1, True),
    ]
