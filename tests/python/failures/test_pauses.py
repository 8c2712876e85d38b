"""Processes that are stopped, and chiefs that come back. The heartbeat timeout is 2 s."""

import os
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gatherd
from harness import PROGRAM, ROOT, cli, error_of, is_running, wait_for

pytestmark = pytest.mark.usefixtures("either_transport")

LONGER_THAN_EVERY_DEADLINE = 6


@pytest.fixture(autouse=True)
def short_deadlines(no_launcher, monkeypatch):
    monkeypatch.setenv("GATHERD_HEARTBEAT_TIMEOUT", "2")


def stop_and_go_on(w):
    w.log({"x": 1}, step=0)
    w.flush()
    os.kill(os.getpid(), signal.SIGSTOP)
    w.log({"x": 2}, step=1)
    return w.allgather(w.rank)


def test_a_lone_rank_that_is_stopped_for_long_goes_on(job):
    rank = job.start(0, 1, stop_and_go_on)
    wait_for(lambda: "no heartbeat for 2 s" in job.chief_log())
    rank.send_signal(signal.SIGCONT)
    assert rank.result() == [0] and job.curve("x") == {0: 1, 1: 2}
    [attempt] = job.attempts()
    assert attempt["outcome"] == "completed" and "failure" not in attempt


def test_a_rank_that_nobody_needed_comes_back_whole(job):
    with job.connect(0, 2) as w:
        rank = job.start(1, 2, stop_and_go_on)
        wait_for(lambda: "no heartbeat for 2 s" in job.chief_log())
        rank.send_signal(signal.SIGCONT)
        wait_for(lambda: "is back" in job.chief_log())
        assert w.allgather(0) == rank.result() == [0, 1]
    assert job.attempts()[0]["outcome"] == "completed"


def test_the_chief_ends_when_the_stopped_rank_that_it_waits_for_is_killed(job):
    rank = job.start(0, 1, stop_and_go_on)
    wait_for(lambda: "no heartbeat for 2 s" in job.chief_log())
    chief = job.chief_file()["pid"]
    rank.kill()
    wait_for(lambda: not is_running(chief))
    assert job.attempts()[0]["outcome"] == "failed" and job.curve("x") == {0: 1}


def test_a_pause_of_the_whole_job_counts_against_no_deadline(job):
    def body(w):
        w.log({"x": 1 + 2 * w.rank}, step=0, commit=w.rank == 0)
        w.flush()
        w.barrier()
        if w.rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
            w.log({"x": 5}, step=0)
        handle = w.allgather(w.rank, timeout=5, async_op=True)
        print("waiting", flush=True)
        return handle.wait()

    chief = job.start_chief("--patience", 5)
    ranks = [job.start(rank, 2, body) for rank in range(2)]
    wait_for(lambda: "waiting" in ranks[0].output)
    for process in (chief, ranks[0]):
        process.send_signal(signal.SIGSTOP)
    time.sleep(LONGER_THAN_EVERY_DEADLINE)
    for process in (chief, *ranks):
        process.send_signal(signal.SIGCONT)
    assert [rank.result() for rank in ranks] == [[0, 1]] * 2
    assert [(row["metrics"], row["ranks"]) for row in job.rows()] == [({"x": 3}, 2)]


# Only 256 of them get a lane, so this covers both transports.
@pytest.mark.parametrize("either_transport", ["lane"], indirect=True)
def test_800_ranks_in_one_process_survive_a_pause(job, monkeypatch):
    def body(w):
        ranks = range(1, w.world_size)
        workers = [w, *(gatherd.connect(dir=w.dir, rank=r, world_size=800) for r in ranks)]
        os.kill(os.getpid(), signal.SIGSTOP)
        for handle in [worker.barrier(async_op=True) for worker in workers]:
            handle.wait()
        with ThreadPoolExecutor(50) as pool:
            list(pool.map(gatherd.Worker.close, workers))

    monkeypatch.delenv("GATHERD_HEARTBEAT_TIMEOUT")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 8192:
        pytest.skip("the hard open-file limit is below 8,192")
    job.start_chief()
    process = job.start(0, 800, body, wrapper=("prlimit", f"--nofile={most}"))
    # Asking for the status again and again would slow the ranks' joining.
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), process.output
    wait_for(
        lambda: "never seen" not in (states := cli("status", job.dir).stdout) and "silent" in states
    )
    process.send_signal(signal.SIGCONT)
    process.result()
    assert job.attempts()[0]["outcome"] == "completed"


def test_a_round_that_no_member_had_finished_is_made_again_by_the_next_chief(job, monkeypatch):
    monkeypatch.delenv("GATHERD_HEARTBEAT_TIMEOUT")
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for step in range(3):
            handle = a.reduce({"x": 1}, step=step, phase="val", async_op=True)
            os.kill(job.chief_file()["pid"], signal.SIGKILL)
            assert b.reduce({"x": 3}, step=step, phase="val") == handle.wait() == {"x": 2}
    assert [row["step"] for row in job.rows()] == [0, 1, 2]
    assert job.attempts()[0]["outcome"] == "completed"


def test_a_round_fails_if_no_chief_is_back_in_time(job):
    chief = job.start_chief()
    with job.connect(0, 2) as w:
        handle = w.barrier(async_op=True)
        chief.kill()
        assert isinstance(error_of(handle.wait), gatherd.ChiefLost)


@pytest.mark.parametrize("launcher", ["rank 0", "gatherd run"])
def test_a_sigterm_to_every_process_leaves_the_ranks_a_chief_for_their_vote(
    job, monkeypatch, launcher
):
    monkeypatch.delenv("GATHERD_HEARTBEAT_TIMEOUT")
    script = (sys.executable, ROOT / "examples" / "preemption.py")
    if launcher == "gatherd run":
        processes = [job.spawn(PROGRAM, "run", "-n", 2, "--dir", job.dir, "--", *script)]
    else:
        variables = {"GATHERD_DIR": job.dir, "GATHERD_WORLD_SIZE": 2}
        processes = [job.spawn(*script, env=variables | {"GATHERD_RANK": r}) for r in range(2)]
    wait_for(job.rows)
    chief = job.chief_file()["pid"]
    for pid in (chief, *(rank["pid"] for rank in job.status()["ranks"])):
        os.kill(pid, signal.SIGTERM)
    for process in processes:
        process.succeed()
    assert sum(process.output.count("saving a checkpoint") for process in processes) == 2
    wait_for(lambda: not is_running(chief))
    assert job.chief_log().count(" serves ") == 1 and job.attempts()[0]["outcome"] == "completed"


def test_a_chief_that_has_gone_with_its_job_is_not_replaced_while_the_ranks_exit(job):
    script = """import gatherd, json, os, time
with gatherd.connect() as w:
    os.kill(json.loads((w.dir / "chief.json").read_text())["pid"], 15)
time.sleep(1.5)  # Stands for a slow exit."""
    run = job.spawn(PROGRAM, "run", "-n", 1, "--dir", job.dir, "--", sys.executable, "-c", script)
    run.succeed()
    assert job.chief_log().count(" serves ") == 1 and "starting another" not in run.output
