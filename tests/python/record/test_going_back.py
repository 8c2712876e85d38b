"""Jobs that repeat steps, roll back, start over and resume, from `log` to every reader."""

import csv
import io
import json
import os
import signal

import pytest

import gatherd
from harness import cli, wait_for


def exported(job, *flags):
    result = cli("export", "--format", "jsonl", job.dir, *flags)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def laps_of(job, key):
    laps = {}
    for row in exported(job):
        if key in row["metrics"]:
            laps.setdefault(row.get("lap"), {})[row["step"]] = row["metrics"][key]
    return laps


def log(w, steps, value, key="loss", **options):
    for step in steps:
        w.log({key: value}, step=step, **options)


def test_one_stray_call_replaces_one_step(job):
    with job.connect() as w:
        log(w, range(1000), 9)
        log(w, [1], 1)
    assert job.curve("loss") == dict.fromkeys(range(1000), 9) | {1: 1}
    with job.connect() as w:
        log(w, [*range(1000, 1100), 5], 2)
    assert laps_of(job, "loss") == {
        None: dict.fromkeys(range(1000), 9) | dict.fromkeys([5, *range(1000, 1100)], 2) | {1: 1}
    }


@pytest.mark.parametrize("error", [None, "killed"])
def test_a_validation_in_a_new_process_leaves_those_of_the_fit(job, error):
    w = job.connect()
    log(w, [4, 9, 14, 19], 9, phase="val")
    w.close(error)
    with job.connect() as w:
        log(w, [0], 1, phase="val")
    assert job.curve("loss") == {0: 1, 4: 9, 9: 9, 14: 9, 19: 9}


@pytest.mark.parametrize(("ranks", "again"), [([3], [2]), ([0, 1], [2, 3, 4]), ([2], range(6))])
def test_half_of_the_ranks_or_fewer_change_nothing_and_are_warned_of_once(job, ranks, again):
    def body(w):
        log(w, range(6), gatherd.sum(100))
        log(w, again if w.rank in ranks else [], gatherd.sum(1))
        log(w, range(6, 9), gatherd.sum(100))

    job.run_threads(4, body)
    rows = exported(job)
    assert [(row["metrics"], "missing" in row) for row in rows] == [({"loss": 400}, False)] * 9
    assert {"loss": len(ranks)} in [row["metrics"] for row in exported(job, "--all")]
    assert "that half of the ranks or fewer logged again" in cli("export", job.dir).stderr
    wait_for(lambda: "stopped" in job.chief_log())
    assert job.chief_log().count(f"or fewer, went back to step {again[0]}") == 1


def test_most_of_the_ranks_go_back_and_the_rows_name_the_one_that_did_not(job):
    def body(w):
        log(w, range(6), gatherd.sum(100))
        log(w, range(3, 6) if w.rank < 3 else [], gatherd.sum(1))
        log(w, [6], gatherd.sum(1))

    job.run_threads(4, body)
    assert [(row["metrics"]["loss"], row.get("missing")) for row in exported(job)] == [
        *[(400, None)] * 3,
        *[(3, [3])] * 3,
        (4, None),
    ]


def test_each_epoch_of_a_loop_that_counts_from_0_is_a_lap(job):
    def body(w):
        for epoch in range(3):
            for step in range(100):
                w.log({"loss": epoch + w.rank}, step=step)
            w.log({"last": epoch}, step=99)
            w.log({"acc": epoch}, step=epoch, phase="val")

    job.run(2, body)
    assert laps_of(job, "loss") == {lap: dict.fromkeys(range(100), lap + 0.5) for lap in range(3)}
    assert laps_of(job, "last") == {lap: {99: lap} for lap in range(3)}
    assert laps_of(job, "acc") == {0: {0: 0, 1: 1, 2: 2}}
    result = cli("export", "--keys", "loss", job.dir)
    lines = list(csv.DictReader(io.StringIO(result.stdout)))
    expected = [(lap, step) for lap in range(3) for step in range(100)]
    assert [(int(line["lap"]), int(line["step"])) for line in lines] == expected
    assert result.stderr == ""
    for every_row in (False, True):
        table = gatherd.table(job.dir, all=every_row).dropna(subset="loss")
        assert sorted(zip(table.lap, table.step, strict=True)) == expected
    assert cli("tail", job.dir).stdout.count("(lap 2)") == 100


def test_ranks_with_epochs_of_different_lengths_share_their_laps(job):
    lengths = [[5, 3, 6], [3, 5, 4]]

    def body(w):
        for epoch, steps in enumerate(lengths[w.rank]):
            log(w, range(steps), gatherd.sum(10**epoch))

    job.run_threads(2, body)
    assert laps_of(job, "loss") == {
        lap: {step: 10**lap * (2 if step < min(both) else 1) for step in range(max(both))}
        for lap, both in enumerate(zip(*lengths, strict=True))
    }


@pytest.mark.parametrize("first", [0, 1])
def test_ranks_that_log_different_steps_go_back_together(job, first):
    job.start_chief("--patience", 0.1)
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for steps, value in ((range(12), 9), (range(4, 10), 1), (range(6), 2)):
            for w in [a, b][:: 1 - 2 * first]:
                log(w, [step for step in steps if step % 2 == w.rank], value, commit=True)
                w.flush()
    assert laps_of(job, "loss") == {
        0: {step: 9 if step < 4 else 1 for step in range(10)},
        1: dict.fromkeys(range(6), 2),
    }


def test_the_rows_of_a_thousand_short_epochs_do_not_wait_for_patience(job):
    job.start_chief("--patience", 3600)

    def body(w):
        for epoch in range(1000):
            log(w, range(3), epoch, commit=True)
        wait_for(lambda: sum(row["ranks"] == 2 for row in job.rows()) == 3000)
        w.barrier()

    job.run_threads(2, body)
    assert laps_of(job, "loss") == {lap: dict.fromkeys(range(3), lap) for lap in range(1000)}


@pytest.mark.parametrize(
    ("error", "rate", "laps"),
    [(None, 0.2, 2), (None, 0.1, 2), ("killed", 0.2, 2), ("killed", 0.1, 1)],
)
def test_a_directory_that_is_used_again_gets_a_lap_unless_the_same_job_restarts(
    job, error, rate, laps
):
    w = job.connect(config={"lr": 0.1})
    log(w, range(1000), 9)
    log(w, [1000], 9, key="acc", phase="test")
    w.close(error)
    with job.connect(config={"lr": rate}) as w:
        log(w, range(3), 1)
        log(w, [3], 1, key="acc", phase="test")
    new = dict.fromkeys(range(3), 1)
    if laps == 1:
        assert laps_of(job, "loss") == {None: new}
    else:
        assert laps_of(job, "loss") == {0: dict.fromkeys(range(1000), 9), 1: new}
        assert laps_of(job, "acc") == {0: {1000: 9}, 1: {3: 1}}


@pytest.mark.parametrize(("error", "old"), [(None, [0, 10, 20, 30]), ("killed", [0, 10])])
def test_only_after_an_attempt_that_did_not_complete_no_step_need_repeat(job, error, old):
    w = job.connect()
    log(w, [0, 10, 20, 30], 9)
    w.close(error)
    with job.connect() as w:
        log(w, [15, 25], 1)
    assert job.curve("loss") == dict.fromkeys(old, 9) | {15: 1, 25: 1}


def test_a_key_that_goes_back_to_its_first_step_in_a_rollback_is_rewound(job):
    with job.connect() as w:
        for steps, value in ((range(40), 9), (range(5, 25), 1)):
            for step in steps:
                w.log({"loss": value}, step=step)
                if step % 10 == 9:
                    w.reduce({"acc": value}, step=step, phase="val")
    assert laps_of(job, "acc") == {None: {9: 1, 19: 1}}
    assert [row["step"] for row in exported(job, "--keys", "acc")] == [9, 19]


def test_a_rank_that_lags_beyond_the_reach_of_amending_is_named_as_missing(job):
    def roll_back_twice(w):
        for steps in (range(600), range(200, 600), range(400, 600)):
            log(w, steps, gatherd.sum(100), commit=True)

    job.start_chief("--patience", 0.1, "--max-log-bytes", "64KiB")
    with job.connect(3, 4) as slow:
        job.run_threads(3, roll_back_twice, world_size=4)
        roll_back_twice(slow)
    rows = exported(job)
    assert [row["step"] for row in rows] == list(range(600))
    shares = {row["metrics"]["loss"] // 100 + len(row.get("missing", [])) for row in rows}
    assert shares == {4} and rows[0]["missing"][-1] == 3


def test_a_guests_values_outlast_a_rewind_until_it_sends_their_steps_again(job):
    with job.connect() as w, gatherd.guest(dir=job.dir) as guest:
        log(w, range(10), gatherd.sum(100), key="n", commit=True)
        w.flush()
        log(guest, [5, 7, 8], gatherd.sum(1), key="n")
        log(guest, [4, 7, 8], 9, key="score")
        guest.flush()
        log(w, [4, 5], gatherd.sum(200), key="n", commit=True)
        w.flush()
        log(guest, [4, 8], 1, key="score")
        log(guest, [8], gatherd.sum(2), key="n")
    assert job.curve("n") == dict.fromkeys(range(4), 100) | {4: 200, 5: 201, 7: 1, 8: 2}
    assert job.curve("score") == {4: 1, 7: 9, 8: 1}


@pytest.mark.parametrize("keys", [1, 20_000])
def test_the_open_rows_of_a_rank_that_has_closed_outlast_the_chief(job, keys):
    chief = job.start_chief()
    wide = {f"key/{index}": 1.0 for index in range(keys)}
    with job.connect(0, 2) as stays:
        log(stays, [0], gatherd.sum(1))
        stays.flush()
        with job.connect(1, 2) as leaves:
            log(leaves, range(3), gatherd.sum(10))
            for _ in range(8):
                leaves.log(wide, step=2)
            leaves.flush()
        os.kill(chief.pid, signal.SIGKILL)
        chief.wait()
        job.start_chief()
        log(stays, [1, 2], gatherd.sum(1))
    rows = exported(job, "--keys", "loss")
    assert [(row["metrics"], "missing" in row) for row in rows] == [({"loss": 11}, False)] * 3


def test_ranks_that_never_log_do_not_hold_up_the_rows_and_may_still_amend_them(job):
    job.start_chief("--patience", 3600)
    with job.connect(0, 3) as a, job.connect(1, 3) as b:
        log(a, [0], 1, commit=True)
        wait_for(job.rows)
        log(b, [0], 3, commit=True)
        wait_for(lambda: len(job.rows()) == 2)
    assert job.curve("loss") == {0: 2}
