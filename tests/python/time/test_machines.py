"""The figures of hosts, ranks and GPUs, and the findings that rest on them."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gatherd
from harness import cli, error_of, wait_for


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    [header] = Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/nvml.h")
    source = Path(__file__).with_name("nvml_stand_in.c")
    flags = ("-shared", "-fPIC", "-Werror", "-isystem", header.parent)
    subprocess.run(["cc", *flags, source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


def with_gpu(job, nvml, rank):
    (folder := job.scratch / f"gpu-{rank}").mkdir()
    return {"LD_LIBRARY_PATH": nvml, "NVML_STAND_IN": folder, "CUDA_VISIBLE_DEVICES": "GPU-0"}


def latest(job, **where):
    rows = job.status()["machines"]
    return next((row for row in rows if where.items() <= row.items()), {})


def idle(w):
    w.log({"x": 1}, step=0)
    time.sleep(600)


def test_hosts_ranks_and_gpus_have_rows_and_what_is_absent_is_empty(job, nvml):
    job.start_chief("--system-every", 0.5)
    job.start(0, 3, idle)
    for rank in (1, 2):
        job.start(rank, 3, idle, env=with_gpu(job, nvml, rank))
    (job.scratch / "gpu-2" / "mig").write_text("1")
    wait_for(lambda: "gpu_memory" in latest(job, rank=2) and "gpu_use" in latest(job, rank=1))
    wait_for(lambda: gatherd.table(job.dir, of="system")["gpu_memory"].tail(2).notna().all())
    table = gatherd.table(job.dir, of="system")
    host = table[table["rank"].isna()].iloc[-1]
    disk = os.statvfs(job.dir)
    assert (host.host, host.disk_size) == (socket.gethostname(), disk.f_blocks * disk.f_frsize)
    assert 0 < host.disk_free < host.disk_size and 0 < host.memory < host.memory_total
    ranks = table.groupby("rank").tail(1).set_index("rank")
    gpu = ["gpu_use", "gpu_memory", "gpu_temperature", "gpu_power", "gpu_throttling", "gpu_errors"]
    assert ranks.loc[0, gpu].isna().all() and ranks.loc[0, "memory"] > 10**6
    assert list(ranks.loc[1, gpu]) == [0.87, 30 * 2**30, 71, 350.5, 0, 0]
    assert list(ranks.loc[2, gpu].isna()) == [True, *[False] * 5]
    assert "GPU heat 71 C" in cli("status", job.dir).stdout
    events = EventAccumulator(str(job.dir / "tensorboard" / "system")).Reload()
    assert events.Scalars("system/ranks/gpu_power/max")[-1].value == 350.5
    assert all(list(row["metrics"]) == ["x"] for row in job.rows())


@pytest.mark.parametrize(
    ("event", "number", "told"),
    [("xid", 79, "Xid 79"), ("ecc", 1, "ECC error"), ("lost", 1, "off the bus"), ("xid", 31, None)],
)
def test_a_fault_of_the_hardware_is_the_cause_and_makes_its_host_bad(
    job, nvml, event, number, told
):
    def body(w):
        w.log({"x": 1}, step=0)
        while w.rank == 1 and not os.path.exists("go"):
            time.sleep(0.02)
        if w.rank == 1:
            raise RuntimeError("CUDA error: unspecified launch failure")
        w.barrier()

    job.start_chief("--system-every", 0.5)
    ranks = [job.start(rank, 2, body, env=with_gpu(job, nvml, rank)) for rank in range(2)]
    wait_for(lambda: "gpu_errors" in latest(job, rank=1))
    (job.scratch / "gpu-1" / event).write_text(str(number))
    (job.scratch / "go").touch()
    for rank in ranks:
        rank.wait()
    [finding] = wait_for(
        lambda: job.attempts()[0]["outcome"] == "failed" and job.status()["findings"]
    )
    assert (finding["ranks"], finding["cause"]) == ([1], "gpu" if told else "unknown")
    assert (told or "") in finding["text"]
    job.run(1, lambda w: None)
    bad = cli("status", "--bad-hosts", job.dir)
    assert (bad.returncode, bad.stdout) == (
        0,
        socket.gethostname().split(".")[0] + "\n" if told else "",
    )


def test_a_slow_rank_gets_its_line_and_its_gpus_throttling(job, nvml):
    def body(w):
        for step in range(10**6):
            time.sleep(0.15 * w.rank)
            w.reduce({"x": 1}, step=step, phase="train")

    variables = [with_gpu(job, nvml, rank) for rank in range(2)]
    (job.scratch / "gpu-1" / "hot").write_text("1")
    job.start_chief()
    for rank in range(2):
        job.start(rank, 2, body, env=variables[rank])
    [finding] = wait_for(lambda: job.status()["findings"])
    assert (finding["kind"], finding["ranks"]) == ("slow", [1])
    assert "throttled for heat" in finding["text"]
    assert re.search(rf"in body at \S+:{body.__code__.co_firstlineno + 2},", finding["text"])


def test_what_a_forked_worker_adds_counts_for_its_rank(job):
    def body(w):
        ballast, parent = b"x" * 10**8, os.getpid()
        if os.fork() == 0:
            while w.rank == 1 and not os.path.exists("go"):
                time.sleep(0.02)
            ballast += b"x" * (2 * 10**8 * w.rank)
            while os.getppid() == parent:
                time.sleep(0.05)
            os._exit(0)
        time.sleep(600)

    job.start_chief("--system-every", 0.5)
    for rank in range(2):
        job.start(rank, 2, body)

    def memories():
        return [latest(job, rank=rank).get("memory", 0) for rank in (0, 1)]

    wait_for(lambda: min(memories()) > 10**8)
    seen = len(gatherd.table(job.dir, of="system"))
    wait_for(lambda: len(gatherd.table(job.dir, of="system")) >= seen + 6)
    (job.scratch / "go").touch()
    wait_for(lambda: 0 < (both := memories())[0] < min(both[1] - 1.5 * 10**8, 2 * 10**8))


def test_a_large_job_keeps_the_spread_and_stays_within_its_size(job):
    job.start_chief("--system-every", 0.5)
    spread = [None, *(f"{name} of ranks" for name in ("min", "median", "max"))]

    def rows_once_the_host_has_answered():
        rows = job.status().get("machines", [])
        return [row.get("statistic") for row in rows[:4]] == spread and rows

    with ExitStack() as stack:
        for rank in range(40):
            stack.enter_context(job.connect(rank, 40))
        assert len(wait_for(rows_once_the_host_has_answered)) <= 25


def test_with_0_nothing_is_read(job):
    job.start_chief("--system-every", 0)
    with job.connect():
        wait_for((job.dir / "time.jsonl").exists)
    assert gatherd.table(job.dir, of="system").empty
    assert "must be" in str(error_of(gatherd.table, job.dir, of="machines"))


def test_a_disk_that_will_soon_be_full_gives_a_warning_first(job):
    script = """if True:
        import gatherd, os, time
        with gatherd.connect(dir="disk/run") as w, open("disk/filler", "wb", 0) as filler:
            filler.write(bytes(40 * 2**20))
            while "at this rate" not in open("disk/run/chief.log").read():
                filler.write(bytes(20_000))
                time.sleep(0.05)
        """
    (job.scratch / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=64m tmpfs disk && exec "$@"'
    inside = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh")
    if subprocess.run([*inside, "true"], check=False).returncode != 0:
        pytest.skip("this user may not mount a tmpfs")
    rank = job.spawn(*inside, sys.executable, "-c", script, env={"GATHERD_SYSTEM_EVERY": 0.5})
    rank.succeed()
