"""Verdicts under launchers. Where it can, a rank connects by a tracker, which starts sooner."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import PROGRAM, TORCHRUN, cli, wait_for

PRELUDE = """
import os, sys, time
from pathlib import Path

rank = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)

def log(**values):
    import wandb
    (wandb.run or wandb.init(mode="disabled")).log(values)

def meet(name, *ranks):
    Path(f"{name}-{rank}").touch()
    while not all(Path(f"{name}-{other}").exists() for other in ranks):
        time.sleep(0.01)
"""


def script(text):
    Path("train.py").write_text(PRELUDE + text)
    return "train.py"


def as_srun_task(rank):
    return {
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": 0,
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_STEP_NUM_NODES": 2,
        "SLURM_JOB_ID": 7,
        "SLURM_STEP_ID": 0,
        "MASTER_ADDR": "node0",
    }


def causes(attempt):
    return [(one["kind"], one["ranks"], one["certain"]) for one in attempt["findings"]]


def test_under_torchrun_each_restart_is_an_attempt_and_ranks_that_never_connected_are_named(job):
    train = script("""
restart = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if rank == 0:
    log(x=restart)
meet(restart, 0, 1)
if rank == 1 and restart == 0:
    raise ValueError("no such dataset")
if rank == 1:
    os._exit(3)
time.sleep(600)
""")
    launch = (*TORCHRUN, "--standalone", "--nproc-per-node=2", "--max-restarts=1", train)
    result = cli("exec", "--dir", job.dir, "--", "sh", "-c", '"$@"; exit $?', "sh", *launch)
    assert result.returncode == 1
    assert [causes(attempt) for attempt in job.attempts()] == [[("raised", [1], True)]] * 2
    first, second = result.stderr.splitlines()[-2:]
    assert "attempt 0: " in first and "ValueError: no such dataset" in first
    assert "attempt 1: " in second and "exited with code 3" in second


def test_a_job_of_which_no_rank_connects_still_has_its_cause(job):
    train = script("assert rank != 1, 'wrong shape'")
    ranks = 'for r in 0 1; do RANK=$r WORLD_SIZE=2 "$@" || exit; done'
    result = cli("exec", "--dir", job.dir, "--", "sh", "-c", ranks, "sh", sys.executable, train)
    assert "wrong shape" in result.stderr.splitlines()[-1]
    assert causes(job.status()) == [("raised", [1], True)]


def test_the_code_of_a_script_around_the_job_blames_no_rank(job):
    train = script("log(x=1)")
    result = cli("exec", "--dir", job.dir, "--", "sh", "-c", f"{sys.executable} {train}; exit 9")
    assert (result.returncode, result.stderr) == (9, "")
    assert job.status()["healthy"]


def test_the_code_of_a_rank_with_no_last_words_is_added_and_a_default_directory_is_told(job):
    result = cli("exec", "--", sys.executable, script("log(x=1); os._exit(5)"))
    job.adopt_default_directory()
    finding, note = result.stderr.splitlines()[-2:]
    assert result.returncode == 5 and "exited with code 5" in finding and job.dir.name in note
    assert job.curve("x") == {0: 1}


def test_a_script_that_connects_first_has_one_rank_and_one_run(job):
    train = script("""
import gatherd
with gatherd.connect(dir="mine") as w:
    w.log({"count": gatherd.sum(1)}, 0)
    log(x=rank)
    w.barrier()
log(x=7)
""")
    ranks = 'for r in 0 1; do RANK=$r WORLD_SIZE=2 "$@" & done; wait'
    result = cli("exec", "--dir", job.dir, "--", "sh", "-c", ranks, "sh", sys.executable, train)
    [line] = result.stderr.splitlines()
    assert "mine" in line and not Path("mine").exists()
    assert (job.curve("count"), job.curve("x")) == ({0: 2}, {0: 0.5})
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]


def test_with_no_dir_the_run_is_in_the_scripts_own(job):
    train = script("""
import torch, torch.distributed as dist, gatherd
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
with gatherd.connect(dir="run"):
    weight = torch.ones((), requires_grad=True)
    (3 * weight).backward()
    torch.optim.SGD([weight]).step()
""")
    assert cli("exec", "--", sys.executable, train).returncode == 0
    assert job.curve("loss") == {0: 3} and len(job.attempts()) == 1
    assert not list(job.scratch.glob("gatherd-runs/*"))


def test_a_group_supersedes_a_lone_rank_and_a_hang_of_rank_0_in_start_up_is_named(job):
    train = script("""
import torch, torch.distributed as dist

def main(rank):
    if rank == 0:
        time.sleep(600)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)

log(before=1)
for child in (0, 2):
    torch.multiprocessing.get_context("fork").Process(target=main, args=(child,)).start()
main(1)
""")
    command = ("exec", "--dir", job.dir, "--stall-after", 1, "--", sys.executable, train)
    launch = job.spawn(PROGRAM, *command, start_new_session=True)
    try:
        wait_for(lambda: "rank 0 never connected" in launch.output)
        assert causes(job.status()) == [("frozen", [0], True)]
    finally:
        os.killpg(launch.pid, signal.SIGTERM)
    assert launch.wait() == -signal.SIGTERM
    assert "rank 0 never connected" in launch.output.splitlines()[-1]
    assert [attempt["world_size"] for attempt in job.attempts()] == [1, 3]


@pytest.mark.parametrize("is_shared", [True, False])
def test_each_host_runs_exec_and_the_job_has_one_run(job, hosts, is_shared):
    train = script("log(x=rank); meet('end', 0, 1)")
    token = {} if is_shared else {"GATHERD_TOKEN": cli("token").stdout.strip()}
    directory = job.dir if is_shared else "/mnt/run"
    command = (PROGRAM, "exec", "--dir", directory, "--", sys.executable, train)
    tasks = [host.spawn(*command, env=as_srun_task(r) | token) for r, host in enumerate(hosts)]
    for task in tasks:
        task.succeed()
    if not is_shared:
        hosts[0].run("cp", "-r", directory, job.dir)
    assert job.curve("x") == {0: 0.5}
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]


def test_a_host_that_cannot_reach_the_chief_trains_on_and_says_so_once(job, hosts):
    train = script("log(x=rank); print('done')")
    command = (PROGRAM, "exec", "--dir", "/mnt/run", "--", sys.executable, train)
    task = hosts[1].spawn(*command, env=as_srun_task(1))
    task.succeed()
    assert [line.partition(": rank 1")[0] for line in sorted(task.output.splitlines())] == [
        "done",
        "gatherd: this process runs without gatherd",
    ]
