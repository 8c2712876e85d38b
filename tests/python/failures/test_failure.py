"""Ranks and chiefs that leave, hang or die, as real processes."""

import contextlib
import os
import re
import resource
import signal
import sys

import pytest

import gatherd
from harness import PROGRAM, cli, error_of, is_running, wait_for
from hosts import Host

pytestmark = pytest.mark.usefixtures("either_transport")


def test_a_timeout_tells_the_stuck_rank_from_the_one_never_seen(job):
    with job.connect(0, 4) as a, job.connect(1, 4) as late:
        stuck = job.start_hanging(2, 4)

        def error_naming_the_last_call():
            error = error_of(a.barrier, "save", timeout=0.3)
            assert str(error_of(late.barrier, "save")) == str(error)
            return "log(step=41) at harness.py:" in str(error) and error

        error = wait_for(error_naming_the_last_call)
        assert isinstance(error, gatherd.Timeout) and error.ranks == [1, 2, 3]
        assert 'barrier "save" timed out after 0.3 s: 1 of 4 ranks arrived' in str(error)
        assert f"pid {stuck.pid}) is alive" in str(error) and "rank 3 never connected" in str(error)
        assert f"Run `gatherd status --stacks {job.dir}`" in str(error)


def test_the_round_after_a_timeout_works(job):
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        assert isinstance(error_of(a.allgather, "old", timeout=0.1), gatherd.Timeout)
        handle = a.allgather("a", async_op=True)
        assert isinstance(error_of(b.allgather, "old"), gatherd.Timeout)
        assert b.allgather("b") == handle.wait() == ["a", "b"]


def test_a_killed_rank_is_named_long_before_the_timeout_and_log_carries_on(job):
    job.start_chief("--heartbeat-timeout", 600, "--patience", 600)
    victim = job.start_hanging(1, 2)
    with job.connect(0, 2) as w:
        handle = w.gather(1, timeout=600, async_op=True)
        victim.kill()
        wait_for(handle.done)
        error = error_of(handle.wait)
        assert isinstance(error, gatherd.RankLost) and error.ranks == [1]
        assert f"pid {victim.pid}) died" in str(error) and 'step 41 of "train"' in str(error)
        assert isinstance(error_of(w.barrier), gatherd.RankLost)
        w.log({"x": 3}, step=41)
        w.log({"x": 5}, step=42)
    assert [(row["metrics"]["x"], row["missing"]) for row in job.rows()] == [(2, [1]), (5, [1])]
    [attempt] = job.attempts()
    assert (attempt["outcome"], attempt["failed_rank"]) == ("failed", 1)


def test_an_exception_reaches_the_other_ranks_as_text(job):
    def fail(w):
        raise RuntimeError("CUDA out of memory\x1b[2J")

    job.start(1, 2, fail)
    with job.connect(0, 2) as w:
        error = error_of(w.barrier)
    assert isinstance(error, gatherd.RankLost)
    assert "RuntimeError: CUDA out of memory\\u001b[2J" in str(error)
    assert "attempt 0 failed, first because rank 1" in job.chief_log()
    assert "\x1b" not in job.chief_log()


def test_a_rank_that_has_closed_ends_only_its_own_groups(job):
    with job.connect(0, 3) as a, job.connect(1, 3) as b:
        job.connect(2, 3).close()
        assert "has closed" in str(error_of(a.barrier))
        handle = a.allgather(0, group=a.group([0, 1]), async_op=True)
        assert b.allgather(1, group=b.group([0, 1])) == handle.wait() == [0, 1]


def test_a_frozen_rank_is_lost_and_may_log_when_it_thaws(job):
    def body(w):
        os.kill(os.getpid(), signal.SIGSTOP)
        w.log({"x": 1}, step=0)
        return error_of(w.barrier)

    job.start_chief("--heartbeat-timeout", 2)
    with job.connect(0, 2) as w:
        frozen = job.start(1, 2, body)
        assert "no heartbeat for 2 s" in str(error_of(w.barrier))
        frozen.send_signal(signal.SIGCONT)
        assert isinstance(frozen.result(), gatherd.RankLost)
    assert job.rows()[0]["metrics"] == {"x": 1}


def test_a_chief_that_dies_is_restarted_and_each_step_is_written_once(job):
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for step in range(20):
            a.log({"n": gatherd.sum(1)}, step=step)
            b.log({"n": gatherd.sum(10)}, step=step)
            if step in (5, 12):
                wait_for(lambda: a.flush() and b.flush())
                os.kill(job.chief_file()["pid"], signal.SIGKILL)
        wait_for(lambda: a.flush() and b.flush())
        handle = a.allgather(0, async_op=True)
        assert b.allgather(1) == handle.wait() == [0, 1]
    assert [(row["step"], row["metrics"]) for row in job.rows()] == [
        (s, {"n": 11}) for s in range(20)
    ]
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]


def test_exit_reports_what_a_chief_that_is_gone_for_good_never_got(job):
    def body(w):
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not is_running(pid))
        for step in range(3):
            w.log({"x": 1}, step=step)

    pid = job.start_chief("--heartbeat-timeout", 600).pid
    process = job.start(0, 1, body)
    process.result()
    assert "3 log calls lost" in process.output


def test_ctrl_c_interrupts_a_wait(job):
    def body(w):
        handle = w.barrier(timeout=600, async_op=True)
        print("waiting", flush=True)
        handle.wait()

    with job.connect(0, 2):
        process = job.start(1, 2, body)
        wait_for(lambda: "waiting" in process.output)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert "KeyboardInterrupt" in job.attempts()[0]["failure"]


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("", "completed"),
        ("1 / 0", "failed"),
        (
            "threading.Thread(target=lambda: max(iter(w.flush, None)), daemon=True).start()",
            "completed",
        ),
    ],
)
def test_a_process_that_forgets_close_still_flushes(job, ending, outcome):
    script = (
        f"import gatherd, threading; w = gatherd.connect(dir='run'); w.log({{'x': 1}}, 0); {ending}"
    )
    process = job.spawn(sys.executable, "-c", script)
    assert process.wait(60) == (outcome == "failed"), process.output
    assert ([row["metrics"] for row in job.rows()], job.attempts()[0]["outcome"]) == (
        [{"x": 1}],
        outcome,
    )


def test_a_forked_child_neither_uses_nor_closes_the_connection(job):
    script = """if True:
        import gatherd, os, sys
        with gatherd.connect(dir="run") as w:
            if os.fork() == 0:
                w.log({"x": 100}, 0)
                try:
                    w.barrier()
                except gatherd.Error:
                    with gatherd.connect(dir="other") as own:
                        own.barrier()
                    sys.exit(0)
                sys.exit(1)
            assert os.wait()[1] == 0
            w.log({"x": 1}, 0)
            w.barrier()
        """
    process = job.spawn(sys.executable, "-c", script)
    assert process.wait(60) == 0, process.output
    assert [row["metrics"] for row in job.rows()] == [{"x": 1}]


def test_too_few_descriptors_are_raised_or_refused_at_the_start(job):
    def limit(hard):
        return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))

    refused = job.spawn(
        PROGRAM, "chief", "--dir", job.dir, "--world-size", 100, preexec_fn=limit(64)
    )
    assert refused.wait(60) == 1 and "open-file limit of 148 for 100 ranks" in refused.output
    job.start_chief("--world-size", 100, preexec_fn=limit(148))
    assert job.run_threads(100, lambda w: w.reduce({"n": gatherd.sum(1)})) == [{"n": 100}] * 100


def test_a_disk_that_fills_up_stops_no_ack_and_loses_no_row_if_it_recovers(job):
    chief = job.start_chief()
    unlimited = resource.prlimit(chief.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(chief.pid, resource.RLIMIT_FSIZE, (8192, unlimited[1]))
    with job.connect() as w:
        for step in range(200):
            assert w.reduce({"x": step}, step=step, phase="val") == {"x": step}
        wait_for(lambda: "File too large" in job.chief_log())
        assert len(job.rows()) < 200
        resource.prlimit(chief.pid, resource.RLIMIT_FSIZE, unlimited)
        wait_for(lambda: len(job.rows()) == 200)
    assert [row["step"] for row in job.rows()] == list(range(200))


def test_a_disk_that_is_really_full_is_reported_to_a_rank_and_by_status(job):
    def body(w):
        with open("/mnt/ballast", "wb", buffering=0) as ballast, contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(4096))
        for step in range(200):
            w.log({"x": step}, step=step)
            assert w.reduce({"x": step}, step=step, phase="val") == {"x": step}
        wait_for(lambda: "No space left" in cli("status", w.dir).stdout)
        code = cli("status", w.dir).returncode
        os.remove("/mnt/ballast")
        wait_for(lambda: cli("status", w.dir).returncode == 0)
        w.close()
        return code, [(row["phase"], row["step"]) for row in gatherd.read(w.dir)]

    rank = Host(job, 0, disk="256k").start(0, 1, body, dir="/mnt/run")
    code, rows = rank.result()
    assert code == 3 and "No space left on device; training goes on" in rank.output
    assert sorted(rows) == [(phase, step) for phase in ("train", "val") for step in range(200)]


def test_a_frozen_chief_is_lost_and_gets_the_steps_when_it_thaws(job):
    chief = job.start_chief("--heartbeat-timeout", 2)
    with job.connect() as w:
        chief.send_signal(signal.SIGSTOP)
        w.log({"x": 1}, step=0)
        error = error_of(w.barrier)
        assert isinstance(error, gatherd.ChiefLost) and f"pid {chief.pid}) has been silent" in str(
            error
        )
        chief.send_signal(signal.SIGCONT)
        wait_for(w.flush)
    assert [row["metrics"] for row in job.rows()] == [{"x": 1}]


def test_forked_data_loaders_neither_disturb_their_rank_nor_hide_its_death(job):
    def body(w):
        import torch

        def collate(batch):
            w.log({"x": -1}, step=99)
            with w.timer("in the loader"):
                return sum(batch)

        loader = torch.utils.data.DataLoader(
            range(3), num_workers=2, collate_fn=collate, multiprocessing_context="fork"
        )
        for step, value in enumerate([*loader, *loader]):
            w.log({"x": value}, step=step)
        w.barrier()
        w.flush()
        batches = iter(loader)
        next(batches)
        os.kill(os.getpid(), signal.SIGKILL)

    job.start_chief("--heartbeat-timeout", 600)
    job.start(1, 2, body)
    with job.connect(0, 2) as w:
        w.barrier()
        assert "died" in str(error_of(w.barrier))
    assert [row["metrics"] for row in job.rows()] == [{"x": x} for x in (0, 1, 2, 0, 1, 2)]


def test_the_record_of_a_bad_end_says_who_failed_first_and_where_the_others_were(job):
    with job.connect(0, 3) as w:
        stuck, victim = job.start_hanging(1, 3), job.start_hanging(2, 3)
        wait_for(lambda: job.status()["ranks"][1]["last_call"])
        handle = w.barrier("save", async_op=True)
        victim.kill()
        error_of(handle.wait)
        stuck.kill()
    wait_for(lambda: "stopped" in job.chief_log())
    ending = job.chief_log().rpartition("attempt 0 failed, first because rank 2")[2]
    assert re.search(
        r'rank 0 .* has closed; its last call was barrier "save" at test_failure', ending
    )
    assert re.search(r"rank 1 .* died.* its last call was log\(step=41\)", ending)
    [attempt] = job.attempts()
    assert attempt["failed_rank"] == 2 and "died" in attempt["failure"]
    assert [rank["last_call"].split(" at ")[0] for rank in attempt["ranks"][:2]] == [
        'barrier "save"',
        "log(step=41)",
    ]
