import os
import signal
import sys
import threading
from contextlib import ExitStack

import gatherd
import wire
from harness import PROGRAM, cli, error_of, on_terminal, wait_for, without_colour


def states_of(status):
    return [rank["state"] for rank in status["ranks"]]


def test_the_diagnosis_tells_the_stuck_rank_from_the_one_never_seen(job):
    job.start_chief("--stall-after", 1)
    stuck = job.start_hanging(3, 8)
    with ExitStack() as stack:
        workers = [stack.enter_context(job.connect(rank, 8)) for rank in (0, 1, 2, 4, 5, 7)]
        for w in workers:
            w.barrier("save", async_op=True)
        # For a moment it may still count as busy with its last `log`.
        status = wait_for(
            lambda: "hang_after_step_41" in str((s := job.status())["findings"][:1]) and s
        )
        assert states_of(status) == ["waiting"] * 3 + [
            "running",
            "waiting",
            "waiting",
            "never seen",
            "waiting",
        ]
        assert (status["waits"][0]["call"], status["waits"][0]["awaited"]) == (
            'barrier "save"',
            [3, 6],
        )
        assert status["ranks"][3]["last_steps"] == {"train": 41}
        lines = cli("status", job.dir).stdout.splitlines()
        assert [(one["kind"], one["ranks"]) for one in status["findings"]] == [
            ("stuck", [3]),
            ("frozen", [6]),
        ]
        assert lines[0].startswith("unhealthy: rank 3 (") and "rank 6 never" in lines[1]
        del lines[:2]
        assert lines[0].startswith("ranks 0-2, 4, 5, 7 have waited")
        assert 'for ranks 3, 6 in barrier "save" at test_status.py:' in lines[0]
        assert f"pid {stuck.pid}) is alive; its last call was log(step=41)" in lines[1]
        assert lines[2] == "  rank 6 never connected"
        screen = on_terminal("status", job.dir)
        assert "\x1b[31m" in screen and max(map(len, without_colour(screen).splitlines())) <= 80


def test_a_timeout_is_a_fault_until_the_next_round_works(job):
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        assert job.status()["healthy"]
        error_of(a.barrier, timeout=0.01)
        assert "timed out" in job.status()["diagnosis"][-1] and not job.status()["healthy"]
        error_of(b.barrier)
        a.barrier(async_op=True)
        b.barrier()
        wait_for(lambda: job.status()["healthy"])


def test_ranks_that_only_log_and_get_stuck_elsewhere_are_a_stall(job):
    job.start_chief("--stall-after", 1)
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for w in (a, b):
            w.log({"x": 1}, step=7)
        with b.timer("data"):
            wait_for(lambda: "no rank has advanced" in job.chief_log())
            # Asking is work of this process, so the stall may end with it.
            told = 'its last call was timer "data" at test_status.py'
            status = wait_for(lambda: told in (s := job.status())["diagnosis"][0] and s)
            assert not status["healthy"]


def test_a_finished_and_a_failed_run(job):
    with job.connect() as w:
        w.log({"x": 1, "bad": object()}, step=3)
    status = job.status()
    assert (status["healthy"], status["outcome"], status["chief"]) == (True, "completed", None)
    assert (states_of(status), status["ranks"][0]["skipped_values"]) == (["left"], 1)
    job.start(0, 1, lambda w: exec("raise KeyError('\\x1b[2J')")).wait(60)
    result = cli("status", job.dir)
    assert (
        result.returncode == 3 and "left with an error: KeyError" in result.stdout.splitlines()[0]
    )
    assert "\x1b" not in result.stdout


def test_a_frozen_chief_and_a_run_that_crashed_whole(job):
    chief = job.start_chief()
    rank = job.start_hanging(0, 1)
    wait_for(lambda: any("last_call" in attempt["ranks"][0] for attempt in job.attempts()))
    chief.send_signal(signal.SIGSTOP)
    assert "the chief does not answer" in job.status()["diagnosis"][0]
    for process in (rank, chief):
        process.kill()
        process.wait()
    status = job.status()
    assert "the chief died" in status["diagnosis"][0] and states_of(status) == ["lost"]
    assert status["ranks"][0]["last_call"].startswith("log(step=41)")


def test_no_run_and_no_chief_are_errors_of_their_own(job):
    assert cli("status", job.dir).returncode == cli("status").returncode == 1
    result = cli("status", "--address", f"ipc://{job.scratch}/none")
    assert result.returncode == 1 and "waited 4 s for a chief" in result.stderr


def test_a_thousand_ranks_fold_into_a_few_lines_with_the_odd_ones_first(job):
    job.start_chief("--heartbeat-timeout", 600)
    with ExitStack() as stack:
        for rank in set(range(1000)) - {612}:
            raw = stack.enter_context(wire.RawWorker(job.chief_file()["local_address"]))
            raw.join(rank, 1000)
            if rank != 37:
                raw.send(wire.contribution(0, wire.BARRIER))
        wait_for(lambda: len(job.status()["waits"][0]["waiting"]) == 998)
        wait_for(lambda: states_of(job.status()).count("silent") == 999)
        lines = cli("status", job.dir).stdout.splitlines()
    assert [line.split("  ")[0] for line in lines[-4:]] == [
        "RANK",
        "37",
        "612",
        "0-36, 38-611, 613-999",
    ]
    assert len(lines) < 16


def test_stacks_are_grouped_and_a_rank_that_cannot_answer_says_why(job):
    def body(w):
        import ctypes

        def read_a_batch():
            threading.Event().wait()

        print("blocking", flush=True)
        if w.rank == 2:
            read_a_batch()
        elif w.rank == 3:
            ctypes.PyDLL(None).sleep(600)
        elif w.rank == 4:
            os.kill(os.getpid(), signal.SIGSTOP)
        w.barrier()

    ranks = [job.start(rank, 6, body) for rank in range(5)]
    wait_for(
        lambda: (
            all("blocking" in rank.output for rank in ranks)
            and states_of(job.status())[:2] == ["waiting"] * 2
        )
    )
    answers = {tuple(answer["ranks"]): answer for answer in job.status("--stacks")["stacks"]}
    assert "in read_a_batch" in answers[2,]["stack"] and " in barrier\n" in answers[0, 1]["stack"]
    assert "keeps the GIL" in answers[3,]["problem"] and "did not answer" in answers[4,]["problem"]
    assert "never connected" in answers[5,]["problem"]
    assert states_of(job.status())[3] == "running"
    text = cli("status", "--stacks", job.dir).stdout
    assert "\nranks 0, 1:\n  MainThread:\n" in text and "no stack: it never connected" in text


def test_ranks_exit_cleanly_while_their_stacks_are_being_asked_for(job):
    job.start_chief()
    script = "import gatherd, time; w = gatherd.connect(dir='run'); time.sleep(0.3)"
    for _ in range(3):
        rank = job.spawn(sys.executable, "-c", script)
        while rank.poll() is None:
            job.status("--stacks")
        assert (rank.returncode, rank.output) == (0, "")


def test_watch_draws_a_sparkline_per_metric_and_ends_with_the_run(job):
    watcher = job.spawn(PROGRAM, "status", "--watch", job.dir)
    with job.connect() as w:
        for step in range(8):
            w.log(
                {"up": step, "odd": [1, float("nan")][step % 2], "n": gatherd.sum(1)},
                step=step,
                commit=True,
            )
        wait_for(lambda: "▁▂▃▄▅▆▇█" in watcher.output)
    assert watcher.wait(60) == 3, "a run that ends on a NaN is unhealthy"
    assert "▅!▅!" in watcher.output and "completed" in watcher.output
    screen = on_terminal("status", "--watch", "--keys", "up", job.dir)
    assert "train/up" in screen and "train/odd" not in screen and screen.startswith("\x1b[H")
