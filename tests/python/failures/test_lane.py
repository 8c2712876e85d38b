"""Ranks on the chief's host, which reach it through shared memory."""

import ctypes
import os
import random
import re
import resource
import signal
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

import gatherd
import wire
from harness import wait_for

RINGS_BYTES = 4096 + 2 * 64 * 1024


def shared_mappings(pid="self"):
    """The start and the size of each."""
    found = re.findall(r"(?m)^(\w+)-(\w+) .*memfd:gatherd", Path(f"/proc/{pid}/maps").read_text())
    return [(int(start, 16), int(end, 16) - int(start, 16)) for start, end in found]


def shared_files(pid):
    return [path for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd:" in str(path.resolve())]


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def stop(job):
    wait_for(lambda: "attempt 0 failed" in job.chief_log())
    wait_for(lambda: job.attempts()[0]["outcome"] == "failed")


@pytest.mark.parametrize("steps", [1, 40_000])
def test_every_call_that_returned_is_recorded_after_sigkill(job, steps):
    def body(w):
        for step in range(steps):
            w.log({"x": step, "n": gatherd.sum(1)}, step=step)
        kill_self()

    assert job.start(0, 1, body).wait(60) == -signal.SIGKILL
    stop(job)
    rows = [(row["step"], row["metrics"]) for row in job.rows()]
    assert rows == [(step, {"x": step, "n": 1}) for step in range(steps)]
    assert f"it had logged step {steps - 1}" in job.attempts()[0]["failure"]


def test_a_kill_at_any_moment_leaves_whole_calls_and_all_that_returned(job):
    returned = np.memmap(job.scratch / "returned", np.int64, "w+", shape=4)

    def body(w):
        counts = np.memmap("returned", np.int64, "r+")
        for step in range(10**6):
            w.log({f"{w.rank}/{key}": step for key in "abcdefgh"}, step=step)
            counts[w.rank] = step + 1

    job.start_chief()
    ranks = [job.start(rank, 4, body) for rank in range(4)]
    for rank, process in enumerate(ranks):
        wait_for(lambda rank=rank: returned[rank] > 2000)
        process.send_signal(signal.SIGSTOP)
    for process in ranks:
        process.kill()
    stop(job)
    for rank in range(4):
        first, last = job.curve(f"{rank}/a"), job.curve(f"{rank}/h")
        assert first == last == {step: step for step in range(len(first))}
        assert len(first) - returned[rank] in (0, 1)


def test_a_rollback_and_a_large_call_just_before_sigkill_are_recorded(job):
    def body(w):
        for step in range(10):
            w.log({"loss": 9}, step=step)
        w.flush()
        w.log({"loss": 1, "wide": gatherd.sum(np.ones(50_000), elementwise=True)}, step=5)
        w.log({"loss": 2}, step=6)
        kill_self()

    job.start(0, 1, body).wait(60)
    stop(job)
    assert job.curve("loss") == dict.fromkeys(range(5), 9) | {5: 1, 6: 2}
    assert job.curve("wide") == {5: [1] * 50_000}


def test_last_calls_count_once_after_the_chief_was_restarted(job):
    def body(w):
        for step in range(30):
            w.log({"n": gatherd.sum(1)}, step=step)
            if step == 9:
                w.flush()
                os.kill(job_chief := read_chief_pid(w), signal.SIGKILL)
                wait_for(lambda: read_chief_pid(w) not in (None, job_chief))
                w.barrier()
                wait_for(w.flush)
        kill_self()

    def read_chief_pid(w):
        path = w.dir / "chief.json"
        found = re.search(r'"pid": ?(\d+)', path.read_text()) if path.exists() else None
        return found and int(found[1])

    job.start(0, 1, body).wait(60)
    stop(job)
    assert [(row["step"], row["metrics"]["n"]) for row in job.rows()] == [(s, 1) for s in range(30)]


@pytest.mark.parametrize("part", ["rings", "spool"])
def test_a_rank_that_scribbles_on_its_memory_harms_only_itself(job, part):
    def scribble(w):
        w.log({"own": 1}, step=0)
        w.barrier()
        for start, size in shared_mappings():
            if size == (RINGS_BYTES if part == "rings" else 256 * 1024):
                ctypes.memmove(start, random.Random(0).randbytes(size), size)
        if part == "spool":
            kill_self()
        return w.reduce({"x": 3})

    job.start_chief()
    vandal = job.start(1, 2, scribble)
    with job.connect(0, 2) as w:
        w.barrier()
        if part == "rings":
            assert w.reduce({"x": 1}) == vandal.result() == {"x": 2}
        else:
            wait_for(lambda: "refused the last calls of rank 1" in job.chief_log())
        assert w.reduce({"x": 1}, group=w.group([0])) == {"x": 1}


def test_the_memory_is_private_cannot_shrink_and_is_given_back(job):
    chief = job.start_chief()
    with job.connect():
        [spool] = shared_files(chief.pid)
        assert spool.stat().st_mode & 0o777 == 0o600 and spool.stat().st_nlink == 0
        with pytest.raises(PermissionError):
            os.truncate(spool, 0)
    job.start(0, 1, lambda w: kill_self()).wait(60)
    job.start(0, 1, lambda w: os.abort()).wait(60)
    wait_for(lambda: not shared_mappings(chief.pid) and not shared_files(chief.pid))


def test_a_forked_child_has_none_of_the_memory_and_hides_no_last_call(job):
    def body(w):
        read_end, write_end = os.pipe()
        if os.fork() == 0:
            w.log({"x": 100}, step=0)
            os.write(write_end, b"%d" % len(shared_mappings()))
            wait_for(lambda: "attempt 0 failed" in (w.dir / "chief.log").read_text())
            os._exit(0)
        w.log({"x": len(shared_mappings()), "child": int(os.read(read_end, 9))}, step=0)
        kill_self()

    job.start(0, 1, body).wait(60)
    stop(job)
    assert [row["metrics"] for row in job.rows()] == [{"x": 3, "child": 0}]


@pytest.mark.parametrize("obstacle", ["setting", "ulimit"])
def test_zeromq_serves_with_no_word_where_there_is_no_shared_memory(job, obstacle):
    job.start_chief(*["--no-shared-memory"] * (obstacle == "setting"))
    limit = ("prlimit", "--fsize=100000") if obstacle == "ulimit" else ()
    rank = job.start(0, 1, lambda w: (w.reduce({"x": 1.0}), shared_mappings()), wrapper=limit)
    assert rank.result() == ({"x": 1}, []) and rank.output == ""
    assert "warning" not in job.chief_log()


def test_log_goes_on_when_its_spool_cannot_grow(job):
    def body(w):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))
        w.log({"wide": gatherd.sum(np.ones(50_000), elementwise=True)}, step=0)
        w.flush()
        w.log({"x": 1}, step=1)
        kill_self()

    assert job.start(0, 1, body).wait(60) == -signal.SIGKILL
    stop(job)
    assert [(row["step"], list(row["metrics"])) for row in job.rows()] == [
        (0, ["wide"]),
        (1, ["x"]),
    ]


def test_a_worker_that_knows_no_lane_and_no_key_set_shares_rounds_with_one_that_does(job):
    job.start_chief()
    with job.connect(0, 2) as w, wire.RawWorker(job.chief_file()["local_address"]) as old:
        old.join(1, 2)
        for number in range(3):
            handle = w.reduce({"x": 1.0}, async_op=True)
            old.send(wire.contribution(number, wire.REDUCE, wire.text("x") + wire.single_mean(3)))
            named = b"\x08\x01\0\0\0\x04" + wire.text("x") + struct.pack("<Bd", 3, 2)
            assert old.ack() == (number, None, named) and handle.wait() == {"x": 2}
        old.leave()


def test_results_are_the_callers_own_while_keys_change_and_threads_share_a_lane(job):
    def body(w):
        wrong = []

        def work(name):
            group = w.group([0, 1], name)
            for step in range(600):
                keys = [f"{name}{step % 40}", f"é{step // 7}"]
                result = w.reduce(dict.fromkeys(keys, float(step + 2 * w.rank)), group=group)
                if list(result.items()) != [(key, step + 1) for key in keys]:
                    wrong.append(result)
                result.clear()

        threads = [threading.Thread(target=work, args=[name]) for name in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return wrong, w.reduce({"finished": gatherd.sum(1)})

    assert job.run(2, body) == [([], {"finished": 2})] * 2
