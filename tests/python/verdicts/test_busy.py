"""A pause is told from a hang, and a hang can end the job."""

import json
import sys

import pytest

from harness import PATIENT, PROGRAM, cli, is_running, wait_for
from three_ranks import PRELUDE, START

SLOW_SAVE = """
class Slow:
    def __reduce__(self):
        while not os.path.exists("go"): time.sleep(0.05)
        return int, ()
"""
PAUSES = {
    "computes": "compute_until('go')",
    "saves": "torch.save(Slow(), 'weights')",
    "logs": "\n while not os.path.exists('go'): w.log({'y': 1}, step=3); time.sleep(0.01)",
    "writes": "\n while not os.path.exists('go'): open('f', 'w').write('x'*10**5); time.sleep(.1)",
}


def await_kind(job, kind):
    def findings():
        status = job.status() if job.chief_file() else {"findings": []}
        return [one for one in status["findings"] if one["kind"] == kind] and status

    return wait_for(findings, kind)


@pytest.mark.parametrize("pause", PAUSES)
def test_a_rank_that_gets_on_is_busy_and_a_hang_after_that_is_stuck(launcher, job, pause):
    script = f"if rank == 0: {PAUSES[pause]}\nsync()\nif rank == 1: read()\nsync()"
    launcher.start(START, SLOW_SAVE, script, stall_after=2, GATHERD_ON_FINDING="cat >> told")
    status = await_kind(job, "busy")
    [busy] = status["findings"]
    assert (status["healthy"], busy["ranks"], busy["fault"]) == (True, [0], False)
    assert not (job.dir / "incidents").exists()
    (job.scratch / "go").touch()
    assert launcher.stop_at_finding() == [("stuck", [1], True, "unknown")]
    told = map(json.loads, (job.scratch / "told").read_text().splitlines())
    assert [one["kind"] for one in told] == ["stuck"]


def test_a_wait_in_a_barrier_for_a_busy_rank_is_healthy_and_a_stop_then_is_no_fault(launcher, job):
    launcher.start(START, "if rank == 0: compute_until('go')\nw.barrier()", stall_after=2)
    assert await_kind(job, "busy")["healthy"]
    assert launcher.stop() == [("stopped", [0, 1, 2], True, "unknown")]


def test_another_threads_calls_do_not_hide_a_hang(launcher):
    script = """
        def monitor():
            while True: w.log({"load": 1}, step=3); time.sleep(0.01)
        if rank == 1: threading.Thread(target=monitor, daemon=True).start(); read()
        sync()"""
    launcher.start(START, script, stall_after=1.5)
    assert launcher.stop_at_finding() == [("stuck", [1], True, "unknown")]


def test_an_endless_loop_becomes_stuck_and_does_not_end_the_job(launcher, job):
    script = "if rank == 2: compute_until('go')\nsync()"
    launcher.start(START, script, stall_after=1, GATHERD_STOP_AFTER=0.01)
    [finding] = await_kind(job, "stuck")["findings"]
    (job.scratch / "go").touch()
    assert launcher.verdict() == []
    assert (finding["ranks"], launcher.status["outcome"]) == ([2], "completed")


def test_a_timeout_for_a_busy_rank_names_it_and_asks_for_a_longer_one(launcher):
    script = """
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=3))
        if rank == 0: compute_until('go')
        sync()"""
    launcher.start(START, script)
    assert launcher.stop_at_finding() == [("stuck", [0], True, "unknown")]
    assert "longer timeout" in launcher.status["findings"][0]["advice"]


def test_a_job_that_computes_for_long_before_it_logs_is_healthy(job):
    job.start_chief("--stall-after", 1)
    with job.connect():
        while job.status()["healthy"] and " has advanced" not in job.chief_log():
            sum(range(5_000_000))
            answer = cli("time", "--json", job.dir).stdout
            if answer and json.loads(answer)["seconds"] > 11:
                return
    pytest.fail(job.chief_log())


@pytest.mark.parametrize(
    ("hang", "kind"),
    [
        ("import re; re.match('(a*)*b', 'a' * 200)", "stuck"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "frozen"),
    ],
)
def test_stop_after_ends_every_rank_with_124(launcher, job, hang, kind):
    launcher.start(START, f"if rank == 1: {hang}\nsync()", stall_after=1, GATHERD_STOP_AFTER=0.5)
    assert launcher.verdict() == [(kind, [1], True, "unknown")]
    assert [rank.returncode for rank in launcher.ranks] == [124] * 3
    assert launcher.status["outcome"] == "failed"
    assert list((job.dir / "incidents").iterdir())


def test_stop_after_leaves_no_hung_worker_of_a_loader_behind(launcher, job):
    script = """
        class Hangs(torch.utils.data.IterableDataset):
            def __iter__(self):
                with open("worker", "w") as file: file.write(str(os.getpid()))
                read()
        if rank == 1: next(iter(torch.utils.data.DataLoader(Hangs(), num_workers=1)))
        sync()"""
    launcher.start(START, script, stall_after=2, GATHERD_STOP_AFTER=0.5)
    assert [(kind, ranks) for kind, ranks, *_ in launcher.verdict()] == [("stuck", [1])]
    wait_for(lambda: not is_running(int((job.scratch / "worker").read_text())))


def test_under_torchrun_a_hung_job_is_ended_resumes_and_has_the_loss_in_its_account(job):
    train = job.scratch / "train.py"
    train.write_text(
        PRELUDE.replace(", gatherd", "")
        + """
is_first = not os.path.exists("checkpoint")
store = "file://" + os.path.abspath(f"store-{is_first}")
dist.init_process_group("gloo", store, world_size=2, rank=rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.Adam(model.parameters())
if not is_first: optimizer.load_state_dict(torch.load("checkpoint"))
for step in range(0 if is_first else 5, 15):
    if is_first and (rank, step) == (0, 5): torch.save(optimizer.state_dict(), "checkpoint")
    if is_first and (rank, step) == (1, 10): read()
    time.sleep(0.1)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
    )
    flags = ("--dir", job.dir, "--stall-after", 2, "--stop-after", 1)
    local = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    torchrun = (sys.executable, "-m", "torch.distributed.run", *local, "--nproc-per-node=2")
    launch = job.spawn(PROGRAM, "exec", *flags, "--", *torchrun, "--max-restarts=1", train)
    assert launch.wait(3 * PATIENT) == 0, launch.output
    first, second = job.attempts()
    assert (first["findings"][0]["kind"], first["failed_rank"]) == ("stuck", 1)
    assert (second["outcome"], list(job.curve("loss"))) == ("completed", list(range(15)))
    account = json.loads(cli("time", "--json", job.dir).stdout)
    spent = account["spent"]
    # Both are sampled, so they may fall a little short of the 3 s and the 0.5 s that passed.
    assert spent["hung"] >= 2 and spent["redone"] >= 0.25 and spent["down"] > 0
    assert account["seconds"] == pytest.approx(second["ended"] - first["started"], abs=0.01)
    assert sum(spent.values()) == pytest.approx(account["seconds"])
