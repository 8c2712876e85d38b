"""Clusters whose variables, mounts or scripts could be read in two ways."""

import os
import shlex
import sys
import tempfile

import pytest

import gatherd
from harness import LAUNCHED_RANK, TORCHRUN, cli, error_of, wait_for

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo")
WRAPPED_RANK = ("bash", "-c", shlex.join([sys.executable, str(LAUNCHED_RANK)]) + "; true")


def spanning(rank, **more):
    return {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, **more}


def test_another_host_that_sees_the_socket_file_uses_tcp(job, hosts):
    with tempfile.TemporaryDirectory() as shared:
        first = hosts[0].spawn(
            "env",
            f"TMPDIR={shared}",
            sys.executable,
            LAUNCHED_RANK,
            env=spanning(0, GATHERD_DIR=job.dir),
        )
        socket = wait_for(job.chief_file)["local_address"].removeprefix("ipc://")
        # Over NFS, the other host sees a socket file on which nothing listens.
        make_socket = f"import socket; socket.socket(socket.AF_UNIX).bind({socket!r})"
        hosts[1].run("mount", "-t", "tmpfs", "tmpfs", os.path.dirname(socket))
        hosts[1].run(sys.executable, "-c", make_socket)
        hosts[1].spawn(
            sys.executable, LAUNCHED_RANK, env=spanning(1, GATHERD_DIR=job.dir)
        ).succeed()
        first.succeed()
    assert job.launched_sizes() == [(0, 2)]


@pytest.fixture(params=["--perms=a+r", "--force-user=nobody"])
def public_mount(request, job):
    """A directory on which FUSE forces a mode or an owner, as gcsfuse and CIFS do."""
    below, mount = job.scratch / "below", job.scratch / "mount"
    below.mkdir()
    mount.mkdir()
    fuse = job.spawn("bindfs", "-f", request.param, below, mount)
    wait_for(lambda: mount.is_mount() or fuse.poll() is not None)
    if not mount.is_mount():
        pytest.skip(f"FUSE cannot mount here: {fuse.output}")
    job.dir = mount / "run"
    yield
    fuse.terminate()
    fuse.wait()


def test_a_mount_that_keeps_no_secret_serves_one_host_and_asks_others_for_a_token(
    job, public_mount, hosts, monkeypatch
):
    def launch(host, rank):
        return host.spawn(sys.executable, LAUNCHED_RANK, env=spanning(rank, GATHERD_DIR=job.dir))

    first = launch(hosts[0], 0)
    assert "token" not in wait_for(job.chief_file)
    remote = launch(hosts[1], 1)
    assert remote.wait(60) == 1 and "set GATHERD_TOKEN" in remote.output
    launch(hosts[0], 1).succeed()
    first.succeed()
    wait_for(lambda: "stopped" in job.chief_log())
    monkeypatch.setenv("GATHERD_TOKEN", cli("token").stdout)
    first = launch(hosts[0], 0)
    wait_for(lambda: "attempt 1 begins" in job.chief_log())
    assert "token" not in wait_for(job.chief_file)
    launch(hosts[1], 1).succeed()
    first.succeed()
    assert job.launched_sizes() == [(0, 2), (1, 2)]


def test_two_launches_inside_one_slurm_step_are_two_runs(job):
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}
    ranks = [
        job.spawn(sys.executable, LAUNCHED_RANK, env=step | {"RANK": rank, "MASTER_PORT": port})
        for rank in range(2)
        for port in (29500, 29501)
    ]
    for rank in ranks:
        rank.succeed()
    runs = list((job.scratch / "gatherd-runs").iterdir())
    assert [[row["ranks"] for row in gatherd.read(run)] for run in runs] == [[2], [2]]


@pytest.mark.parametrize("launcher", ["a script", "mpirun"])
def test_ranks_that_start_through_a_shell_each_meet_in_one_run(job, launcher):
    if launcher == "mpirun":
        processes = [job.spawn(*MPIRUN, "-n", 2, *WRAPPED_RANK)]
    else:
        processes = [job.spawn(*WRAPPED_RANK, env={"RANK": r, "WORLD_SIZE": 2}) for r in range(2)]
    for process in processes:
        process.succeed()
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 2)]


def test_ranks_that_each_make_up_a_directory_are_told_both(job):
    script = "import gatherd, os; gatherd.connect(dir='run-' + os.environ['RANK']).barrier()"
    flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    launch = job.spawn(*TORCHRUN, *flags, sys.executable, "-c", script)
    assert launch.wait(60) == 1
    assert f'is "{job.scratch}/run-1", and rank 0 of its launch waits for it in' in launch.output
    assert f'"{job.scratch}/run-0"' in launch.output
    job.dir = job.scratch / "run-0"


@pytest.mark.parametrize("token", ["", "t" * 32])
def test_rank_0_may_know_its_host_as_localhost(job, hosts, token):
    shared = {"MASTER_PORT": 29500} | ({"GATHERD_TOKEN": token} if token else {})
    ranks = [
        host.spawn(sys.executable, LAUNCHED_RANK, env=spanning(rank, MASTER_ADDR=name, **shared))
        for rank, (host, name) in enumerate(zip(hosts, ["localhost", "node0"], strict=True))
    ]
    for rank in ranks:
        rank.succeed()
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 2)]


@pytest.mark.parametrize("name", ["PALS_RANKID", "PMIX_RANK", "ALPS_APP_PE"])
def test_a_rank_with_no_size_is_never_rank_0_of_1(job, monkeypatch, name):
    monkeypatch.setenv(name, "3")
    assert f"only the rank is known, from {name}" in str(error_of(job.connect, None, None))
    job.start_chief()
    with job.connect(None, 4) as w:
        assert w.rank == 3


@pytest.mark.parametrize(("task", "place"), [("bash", "0 1"), ("python", "0 4")])
def test_a_script_in_the_shell_of_srun_pty_is_one_rank(job, task, place):
    job.start_chief()
    script = "import gatherd; w = gatherd.connect(dir='run'); print(w.rank, w.world_size)"
    (job.scratch / "typed").write_text(shlex.join([sys.executable, "-c", script]) + "\ntrue\n")
    command = "bash" if task == "bash" else shlex.join([sys.executable, "-c", script])
    step = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1}
    shell = job.spawn("bash", "-c", f"SLURM_TASK_PID=$$ exec {command} < typed", env=step)
    shell.succeed()
    assert shell.output.strip() == place
