"""What is lost is told of, and the chief's memory keeps to its limits."""

import contextlib
import json
import os
import re
import resource
import signal
from pathlib import Path

import pytest

import gatherd
from harness import BUILT, cli, is_running, resident_mib, wait_for
from hosts import Host

TEXT = {"note": gatherd.text("x" * 60_000)}


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_a_disk_that_stays_full_is_told_of_at_close_and_by_status(job):
    def body(w):
        for step in range(110):
            w.log({"x": step}, step=step, commit=True)
        wait_for(lambda: len(list(gatherd.read(w.dir))) == 110)
        with open("/mnt/ballast", "wb", buffering=0) as ballast, contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(4096))
        for step in range(110, 1000):
            w.log({"x": step}, step=step)
        chief = status(w)["chief"]["pid"]
        w.close()
        wait_for(lambda: not is_running(chief))
        told = cli("status", w.dir)
        result = len(list(gatherd.read(w.dir))), told.returncode, told.stdout, status(w)
        os.remove("/mnt/ballast")
        gatherd.connect(dir=w.dir).close()
        return *result, len(list(gatherd.read(w.dir))), status(w)

    def status(w):
        return json.loads(cli("status", "--json", w.dir).stdout)

    rank = Host(job, 0, disk="512k").start(0, 1, body, dir="/mnt/run")
    kept, code, text, ended, kept_later, resumed = rank.result()
    loss = f"the record lacks {1000 - kept} rows that the disk did not take"
    assert 110 <= kept < 1000 and f"{loss}: cannot" in rank.output
    assert code == 3 and text.startswith(f"unhealthy: {loss}")
    assert (ended["outcome"], ended["lost_rows"]) == ("completed", 1000 - kept)
    assert kept_later == kept and resumed["healthy"]
    assert resumed["diagnosis"][-1].startswith("attempt 0 lost rows")


def test_a_loss_is_counted_before_the_chief_stops_and_withdrawn_if_the_disk_recovers(job, capfd):
    chief = job.start_chief()
    unlimited = resource.prlimit(chief.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(chief.pid, resource.RLIMIT_FSIZE, (16384, unlimited[1]))
    with job.connect() as w:
        for step in range(1000):
            w.log({"x": step}, step=step)
    lacking = 1000 - len(list(gatherd.read(job.dir)))
    assert f"lacks {lacking} rows that the disk must take before" in capfd.readouterr().err
    assert job.attempts()[0]["lost_rows"] == lacking > 0
    assert f"keeps {lacking} rows for another try" in job.status()["diagnosis"][0]
    resource.prlimit(chief.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_for(lambda: "lost_rows" not in job.attempts()[0])
    assert len(job.rows()) == 1000 and wait_for(lambda: job.status()["healthy"])


def test_rows_that_were_given_up_count_after_the_disk_has_recovered(job, capfd):
    chief = job.start_chief("--no-tensorboard")
    unlimited = resource.prlimit(chief.pid, resource.RLIMIT_FSIZE)
    with job.connect(strict=True) as w:
        resource.prlimit(chief.pid, resource.RLIMIT_FSIZE, (16384, unlimited[1]))
        for step in range(1500):
            w.log(TEXT, step=step)
        wait_for(lambda: job.status()["lost_rows"])
        resource.prlimit(chief.pid, resource.RLIMIT_FSIZE, unlimited)
        wait_for(lambda: "takes rows again" in job.chief_log())
    lost = 1500 - sum(1 for _ in gatherd.read(job.dir))
    loss = f"the record lacks {lost} rows that the disk did not take"
    assert loss in capfd.readouterr().err and job.status()["diagnosis"] == [loss]
    assert job.attempts()[0]["lost_rows"] == lost


@pytest.mark.parametrize("who", ["rank 0", "guests"])
def test_dropped_calls_make_a_run_unhealthy(job, who):
    chief = job.start_chief()
    with job.connect() as w, gatherd.guest(dir=job.dir) as guest:
        for phase in range(258):
            (w if who == "rank 0" else guest).log({"x": 1}, step=0, phase=str(phase))
    live = job.status()
    chief.terminate()
    chief.succeed()
    for status in (live, job.status()):
        assert not status["healthy"] and status["outcome"] == "completed"
        assert re.match(f"{who} dropped (2 )?calls of log", status["diagnosis"][0])


@pytest.mark.parametrize("shared_memory", [True, False])
def test_status_says_whether_a_killed_rank_took_calls_with_it(job, shared_memory):
    job.start_chief("--shared-memory" if shared_memory else "--no-shared-memory")
    job.start_hanging(0, 1).kill()
    wait_for(lambda: job.attempts()[0]["outcome"] == "failed")
    doubt = "the record may lack the last calls of log of rank 0"
    assert (doubt in job.status()["diagnosis"]) != shared_memory


def test_large_rows_wait_for_a_slow_disk_in_the_rank_and_not_in_the_chief(job):
    switch = job.scratch / "syncs-stall"
    variables = {"LD_PRELOAD": BUILT / "libfailing_sync.so", "STALL_SYNCS_WHILE": switch}
    chief = job.start_chief("--no-tensorboard", env=variables)
    with job.connect(strict=True, timeout=1) as w:
        idle = resident_mib(chief.pid)
        switch.touch()
        with pytest.raises(gatherd.Timeout, match="room for log"):
            for step in range(5000):
                w.log(TEXT, step=step)
        switch.unlink()
    assert peak_mib(chief.pid) - idle < 100
    assert [row["step"] for row in gatherd.read(job.dir)] == list(range(step))


@pytest.mark.parametrize(
    ("keys", "steps", "ending"), [(1, 80_000, "raises"), (200, 16_000, "is killed")]
)
def test_max_log_bytes_holds_while_a_rank_stalls_and_afterwards(job, keys, steps, ending):
    chief = job.start_chief("--max-log-bytes", "64MiB", "--patience", 600, "--no-tensorboard")
    metrics = {f"layer{number}/norm": 0.5 for number in range(keys)}
    stalled = job.start_hanging(1, 2)
    with job.connect(0, 2, strict=True) as w:
        idle = resident_mib(chief.pid)
        for step in range(42, steps):
            w.log(metrics, step=step)
        assert w.flush()
        stalled.send_signal(signal.SIGKILL if ending == "is killed" else signal.SIGINT)
    wait_for(lambda: job.attempts()[0]["outcome"] != "running")
    assert "open steps fill max_log_bytes" in job.chief_log()
    assert peak_mib(chief.pid) - idle < 64 * 1.1
    with open(job.dir / "metrics.jsonl", "rb") as rows:
        assert sum(1 for _ in rows) == steps - 41
