"""What editors, cleaners and failing disks do to a run directory while its job runs."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gatherd
from harness import BUILT, cli, error_of, wait_for


def log_and_wait(w, job, step):
    w.log({"x": step}, step=step, commit=True)
    wait_for(lambda: job.rows() and job.rows()[-1]["step"] == step)


@pytest.mark.parametrize(
    ("command", "kept"),
    [("sed -i s/train/tr4in/", [0]), ("rm", []), ("truncate -s 0", [])],
)
def test_later_rows_go_to_the_file_of_that_name_and_a_follower_gets_each_once(job, command, kept):
    seen = []
    with ThreadPoolExecutor() as pool, job.connect() as w:
        pool.submit(
            lambda: [seen.append(row["step"]) for row in gatherd.read(job.dir, follow=True)]
        )
        log_and_wait(w, job, 0)
        wait_for(lambda: seen)
        subprocess.run([*command.split(), job.dir / "metrics.jsonl"], check=True)
        for step in (1, 2):
            log_and_wait(w, job, step)
    assert [row["step"] for row in job.rows()] == [*kept, 1, 2] and seen == [0, 1, 2]
    assert "another program has" in job.chief_log()


def test_a_run_goes_on_where_it_was_moved_to_and_leaves_its_old_path_to_a_new_job(job):
    old_path, moved = job.dir, job.scratch / "moved"
    with job.connect() as w:
        log_and_wait(w, job, 0)
        job.dir = old_path.rename(moved)
        with job.connect(dir=old_path, config={"job": "new"}) as newcomer:
            newcomer.log({"y": 1}, step=7)
            log_and_wait(w, job, 1)
            assert job.status()["outcome"] == "running"
            os.kill(job.chief_file()["pid"], signal.SIGKILL)
            log_and_wait(w, job, 2)
    assert job.curve("x") == {0: 0, 1: 1, 2: 2} and job.attempts()[0]["outcome"] == "completed"
    job.dir = old_path
    assert [row["metrics"] for row in job.rows()] == [{"y": 1}]
    assert [attempt["config"] for attempt in job.attempts()] == [{"job": "new"}]


@pytest.mark.parametrize("flags", [(), ("--bind", "tcp://127.0.0.1:0")])
def test_a_socket_a_lock_and_a_chief_file_that_a_cleaner_took_are_made_again(job, flags):
    job.start_chief(*flags)
    with job.connect(0, 2) as a:
        pid = job.chief_file()["pid"]
        socket = Path(job.chief_file()["local_address"].removeprefix("ipc://"))
        shutil.rmtree(socket.parent)
        for name in ("chief.lock", "chief.json"):
            (job.dir / name).unlink()
        with job.connect(1, 2) as b:
            handle = a.allgather(0, async_op=True)
            assert b.allgather(1) == handle.wait() == [0, 1]
            assert job.status()["chief"]["pid"] == pid and wait_for(socket.exists)
    if flags:
        stranger = error_of(job.connect, address=job.chief_file()["address"])
        assert isinstance(stranger, gatherd.Refused)


def test_a_failed_sync_is_reported_and_the_worker_keeps_its_rows(job, capfd):
    switch = job.scratch / "syncs-fail"
    variables = {"LD_PRELOAD": BUILT / "libfailing_sync.so", "FAIL_SYNCS_WHILE": switch}
    chief = job.start_chief(env=variables)
    with job.connect() as w:
        log_and_wait(w, job, 0)
        synced = {path: path.read_bytes() for path in job.dir.glob("*.j*")}
        switch.touch()
        for step in (1, 2):
            w.log({"x": step}, step=step, commit=True)
        wait_for(lambda: "Input/output error" in cli("status", job.dir).stdout)
        # Reading through capfd would empty the file, perhaps just as the warning is written.
        wait_for(lambda: "Input/output error" in Path("/proc/self/fd/2").read_text())
        # The row comes with the answer to a heartbeat or a batch, as leave to forget it would.
        wait_for(lambda: w.latest()["step"] == 2)
        # The host loses power, and all that was not synced.
        chief.kill()
        chief.wait()
        for path, content in synced.items():
            path.write_bytes(content)
        job.start_chief()
        wait_for(lambda: len(job.rows()) == 3)
    assert job.curve("x") == {0: 0, 1: 1, 2: 2}


def test_each_further_attempt_costs_as_much_writing_as_the_last(job):
    chief = job.start_chief("--no-tensorboard")

    def bytes_written_by(attempts):
        def written():
            counters = Path(f"/proc/{chief.pid}/io").read_text().split()
            return int(counters[counters.index("wchar:") + 1])

        before = written()
        for _ in range(attempts):
            with job.connect() as w:
                w.log({"x": 1}, step=0)
        return written() - before

    _, early, _, late = map(bytes_written_by, (60, 20, 200, 20))
    assert late < 1.5 * early and len(job.attempts()) == 300


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_record_that_was_saved_as_utf16_is_an_error_everywhere(job, encoding):
    job.write_rows([{"step": 0, "metrics": {"x": 1}}])
    path = job.dir / "metrics.jsonl"
    path.write_bytes(saved := path.read_text().encode(encoding))
    for command in (["export"], ["tail", "--no-follow"]):
        result = cli(*command, job.dir)
        assert result.returncode == 1 and "is not UTF-8" in result.stderr
    assert "is not UTF-8" in str(error_of(gatherd.read, job.dir))
    assert "is not UTF-8" in str(error_of(job.connect))
    assert path.read_bytes() == saved
