"""Real launchers on one host. Slurm has scripts/test-slurm."""

import shutil
import sys

import pytest

from harness import LAUNCHED_RANK, TORCHRUN, error_of, wait_for


def test_torchrun_needs_no_setting_opens_no_port_and_restarts_into_a_new_attempt(job):
    flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    job.spawn(*TORCHRUN, *flags, LAUNCHED_RANK, env={"FAIL_FIRST": 1}).succeed()
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 2), (1, 2)]
    assert [attempt["outcome"] for attempt in job.attempts()] == ["failed", "completed"]
    assert "rank and size from RANK and WORLD_SIZE" in job.chief_log()
    assert "tcp://" not in job.chief_log()


def test_mpirun(job):
    if not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    flags = [
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
        "3",
    ]
    job.spawn("mpirun", *flags, sys.executable, LAUNCHED_RANK).succeed()
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 3)]
    assert "from OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE" in job.chief_log()


def test_torch_multiprocessing_spawn(job):
    job.spawn(sys.executable, LAUNCHED_RANK, "spawn").succeed()
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 2)] and "from the arguments" in job.chief_log()


def test_two_launches_with_no_id_but_their_master_port_do_not_mix(job, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", "29500")
    with job.connect(0, 2):
        monkeypatch.setenv("MASTER_PORT", "29501")
        assert "another launch" in str(error_of(job.connect, 1, 2))


def test_ranks_that_each_start_mpi_by_themselves_are_one_launch(job, monkeypatch):
    monkeypatch.setenv("PMIX_NAMESPACE", "111")
    with job.connect(0, 2):
        monkeypatch.setenv("PMIX_NAMESPACE", "222")
        job.connect(1, 2).close()
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]


def test_a_stale_chief_file_is_waited_out_and_replaced(job):
    chief = job.start_chief("--bind", "tcp://127.0.0.1:0")
    chief.kill()
    chief.wait()
    late = job.start(1, 2, lambda w: w.allgather(w.rank))
    wait_for(lambda: "for rank 0 or `gatherd chief` to start a chief" in late.output)
    with job.connect(0, 2) as w:
        assert w.allgather(0) == late.result() == [0, 1]


@pytest.mark.parametrize(
    "variables",
    [
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1",
        "HOROVOD_RANK=1 HOROVOD_SIZE=2 HOROVOD_LOCAL_SIZE=1",
        "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1",
        "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2",
        'TF_CONFIG={"cluster":{"worker":["a:1","b:1"]},"task":{"type":"worker","index":1}}',
    ],
)
def test_several_hosts_with_nothing_to_agree_on_a_directory_by_are_told_so(
    job, monkeypatch, variables
):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert "this job spans hosts" in str(error_of(job.connect, None, None, dir=None))


def test_a_token_does_not_lead_a_rank_away_from_a_stand_alone_chief(job, monkeypatch):
    job.start_chief()
    monkeypatch.setenv("GATHERD_TOKEN", "t" * 32)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    assert job.run_threads(2, lambda w: w.allgather(w.rank)) == [[0, 1]] * 2
