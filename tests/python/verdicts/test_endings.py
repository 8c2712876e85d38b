"""How a process ends, and what the record then says."""

import json
import os
import signal
import sys

import pytest

import gatherd
from harness import cli, error_of, is_running, wait_for

CONNECT = "w = gatherd.connect(dir='run'); w.log({'x': 1}, step=4)"


def run_script(job, text, **options):
    (job.scratch / "script.py").write_text("import gatherd, os, sys, signal, time\n" + text)
    process = job.spawn(sys.executable, "script.py", **options)
    process.wait(120)
    wait_for(lambda: "stopped: " in job.chief_log(), process.output)
    return process


def first_finding(job):
    finding = job.status()["findings"][0]
    assert finding == job.attempts()[-1]["findings"][0]
    return finding["kind"], finding["ranks"]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (f"{CONNECT}; sys.exit(1)", 1),
        (f"{CONNECT}; sys.exit(0)", 0),
        (f"def main():\n {CONNECT}; raise SystemExit(7)\nmain()", 7),
        (f"def main():\n {CONNECT}; sys.exit()\nmain()", 0),
    ],
)
def test_the_exit_status_decides_the_outcome(job, script, code):
    process = run_script(job, script)
    assert (process.returncode, process.output) == (code, "")
    assert job.curve("x") == {4: 1} and job.status()["healthy"] == (code == 0)
    assert code == 0 or f"exited with status {code}" in job.status()["findings"][0]["text"]


def test_a_hard_exit_in_a_later_exit_handler_is_no_death(job):
    script = "import atexit, os; atexit.register(os._exit, 0); import gatherd; " + CONNECT
    job.spawn(sys.executable, "-c", script).succeed()
    wait_for(lambda: "attempt 0 completed" in job.chief_log())
    assert job.curve("x") == {4: 1}


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit(2)", "return"])
def test_a_child_of_multiprocessing_tells_how_it_ended(job, method, ending):
    script = f"""import multiprocessing
def rank():
    {CONNECT}; {ending}
if __name__ == "__main__":
    multiprocessing.get_context("{method}").Process(target=rank).start()"""
    run_script(job, script)
    assert job.attempts()[0]["outcome"] == ("completed" if ending == "return" else "failed")


def test_an_exception_under_torch_spawn_is_named(job):
    script = f"""def rank(number):
    {CONNECT}; raise KeyError("labels")
if __name__ == "__main__":
    import torch.multiprocessing
    torch.multiprocessing.start_processes(rank, start_method="fork")"""
    run_script(job, script)
    assert first_finding(job) == ("raised", [0])
    assert "KeyError: 'labels' (in rank at script.py:3)" in job.attempts()[0]["failure"]


def test_a_trainer_of_lightning_that_fails_ends_its_attempt(job):
    from gatherd.integrations.lightning import GatherdLogger

    logger = GatherdLogger(job.dir)
    logger.log_metrics({"x": 1}, 0)
    logger.finalize("failed")
    assert job.attempts()[0]["outcome"] == "failed" and job.curve("x") == {0: 1}


@pytest.mark.parametrize(
    ("ending", "number"),
    [
        ("os.abort()", signal.SIGABRT),
        ("import ctypes; ctypes.string_at(0)", signal.SIGSEGV),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", signal.SIGTERM),
    ],
)
def test_a_rank_that_logs_a_nan_and_crashes_at_once_has_it_recorded(job, ending, number):
    process = run_script(job, f"{CONNECT}; w.log({{'loss': float('nan')}}, step=5); {ending}")
    assert process.returncode == -number and job.curve("loss") == {5: "NaN"}
    nan, death = job.status()["findings"]
    assert (nan["kind"], nan["step"], nan["key"]) == ("nonfinite", 5, "loss")
    assert f"died of {number.name}" in death["text"]
    assert death["kind"] == ("stopped" if number == signal.SIGTERM else "died")


def test_other_handlers_of_signals_work_as_before(job):
    script = f"""import faulthandler
faulthandler.enable()
signal.signal(signal.SIGTERM, lambda *_: print("handled", flush=True))
{CONNECT}
os.kill(os.getpid(), signal.SIGTERM)
if (child := os.fork()) == 0:
    os.abort()
assert os.waitpid(child, 0)[1] & 127 == signal.SIGABRT
w.barrier()
os.abort()"""
    process = run_script(job, script)
    assert process.returncode == -signal.SIGABRT and process.output.startswith("handled")
    assert process.output.count("Fatal Python error: Aborted") == 2
    assert "died of SIGABRT" in job.attempts()[0]["failure"]


def test_last_words_can_be_turned_off(job):
    run_script(job, f"{CONNECT}; os.abort()", env={"GATHERD_LAST_WORDS": 0})
    assert "its process ended without closing" in job.attempts()[0]["failure"]


def test_a_rank_that_comes_after_the_failure_is_told_and_a_relaunch_is_not(job):
    late = job.spawn(
        sys.executable,
        "-c",
        "import gatherd, os, time\nprint('up', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.01)\n"
        "gatherd.connect(dir='run', rank=1, world_size=3).barrier()",
    )
    wait_for(lambda: "up" in late.output)
    job.start(0, 3, lambda w: 1 / 0).wait(60)
    chief = job.chief_file()["pid"]
    (job.scratch / "go").touch()
    assert late.wait(60) == 1 and "RankLost" in late.output and "ZeroDivisionError" in late.output
    assert len(job.attempts()) == 1 and first_finding(job) == ("raised", [0])
    ranks = [job.start(2, 3, lambda w: w.barrier())]
    wait_for(lambda: len(job.attempts()) == 2)
    ranks += [job.start(rank, 3, lambda w: w.barrier()) for rank in (0, 1)]
    assert [rank.result() for rank in ranks] == [None] * 3
    wait_for(lambda: not is_running(chief))


def test_an_error_names_the_cause_and_not_the_victim_that_it_misses(job):
    def victim(w):
        print("waiting", flush=True)
        w.barrier(group=w.group([1, 2]))

    with job.connect(0, 3) as w:
        cause, _ = job.start_hanging(2, 3), job.start(1, 3, victim)
        wait_for(lambda: job.status()["waits"])
        cause.kill()
        error = error_of(w.barrier, group=w.group([0, 1]))
    assert isinstance(error, gatherd.RankLost) and error.ranks == [2]
    assert "cannot finish without rank 1" in str(error) and "The cause: rank 2" in str(error)


def test_a_hang_leaves_its_evidence_and_outranks_the_kill_that_ends_it(job):
    def body(w):
        def load_batch():
            signal.pause()

        for step in range(9):
            w.log({"x": 1}, step=step)
            if (w.rank, step) == (2, 5):
                load_batch()
            with w.in_collective("MPI_Allreduce", size=4):
                if step == 5:
                    signal.pause()

    ranks = [job.start(rank, 3, body, env={"GATHERD_STALL_AFTER": 2}) for rank in range(3)]
    wait_for(lambda: "it is in load_batch" in job.chief_log() + json.dumps(job_findings(job)))
    for rank in ranks:
        os.kill(rank.pid, signal.SIGKILL)
        wait_for(lambda rank=rank: f"pid {rank.pid}) died" in job.chief_log())
    wait_for(lambda: "stopped: " in job.chief_log())
    assert first_finding(job) == ("stuck", [2]) and job.attempts()[0]["failed_rank"] == 2
    assert "has not entered MPI_Allreduce 6" in cli("tail", "--log", job.dir).stdout
    assert "in load_batch" in cli("status", "--stacks", job.dir).stdout.split("\nrank 2:\n")[1]
    incident = json.loads(max((job.dir / "incidents").iterdir()).read_text())
    blamed = incident["ranks"][0]
    assert (blamed["rank"], blamed["collectives"][0]["entered"]) == (2, 5)
    assert 0 < blamed["memory"]["resident"] < blamed["memory"]["limit"]


def job_findings(job):
    exists = (job.dir / "run.json").exists()
    return [attempt["findings"] for attempt in job.attempts()] if exists else []


def test_the_first_incidents_and_the_latest_are_kept(job):
    job.start_chief()
    for _ in range(36):
        job.connect().close("no good")
    kept = [json.loads(path.read_text())["attempt"] for path in (job.dir / "incidents").iterdir()]
    assert sorted(kept) == [*range(8), *range(12, 36)]
