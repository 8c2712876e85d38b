"""Workers that log with no rank."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gatherd
from harness import BUILT, cli, error_of, resident_mib, wait_for


def test_guests_values_combine_with_each_other_and_the_ranks_in_any_order(job):
    with job.connect() as w:
        for step in range(3):
            w.log({"loss": step, "n": gatherd.sum(1)}, step=step, commit=True)
        wait_for(lambda: len(job.rows()) == 3)
        for reward in (1, 2, 6):
            with gatherd.guest(dir=job.dir, name="rollout") as guest:
                for step in (2, 0, 2, 7):
                    guest.log({"reward": reward, "n": gatherd.sum(10)}, step=step)
    assert job.curve("reward") == {0: 3, 2: 3, 7: 3}
    assert job.curve("n") == {0: 31, 1: 1, 2: 61, 7: 30}
    assert job.curve("loss") == {0: 0, 1: 1, 2: 2}
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]
    assert job.chief_log().count('guest "rollout"') == 6


def test_a_guest_hears_the_newest_row_and_has_timers(job, solo):
    with gatherd.guest(dir=job.dir) as guest:
        solo.log({"loss": 1}, step=41, commit=True)
        assert wait_for(guest.latest)["step"] == 41 and job.status()["guests"] == 1
        with guest.timer("rollout"):
            pass
        guest.log({}, step=3)
    assert job.curve("timer/rollout/mean")[3] > 0 and job.status()["guests"] == 0
    assert solo.latest()["step"] == 41


def test_a_guest_that_is_killed_or_raises_harms_nobody_and_its_flushed_values_count(job, solo):
    script = "import gatherd, os; g = gatherd.guest(dir='run'); g.log({'n': gatherd.sum(1)}, 0); "
    for ending in ("g.flush(); os.kill(os.getpid(), 9)", "1 / 0"):
        launcher = {"RANK": 5, "WORLD_SIZE": 8}
        assert job.spawn(sys.executable, "-c", script + ending, env=launcher).wait(60) != 0
    solo.barrier()
    assert job.status()["healthy"]
    solo.close()
    assert job.curve("n") == {0: 2} and job.attempts()[0]["outcome"] == "completed"


def test_a_guest_waits_for_the_job_and_outlasts_its_attempts_and_its_chief(job):
    chief = job.start_chief()
    assert isinstance(error_of(gatherd.guest, dir=job.dir, connect_timeout=0.3), gatherd.Timeout)
    assert job.attempts() == []
    with job.connect():
        guest = gatherd.guest(dir=job.dir)
        guest.log({"n": gatherd.sum(1)}, step=0)
        guest.flush()
    with job.connect():
        guest.log({"n": gatherd.sum(2)}, step=1)
        guest.flush()
        chief.kill()
        chief.wait()
        job.start_chief()
        guest.log({"n": gatherd.sum(4)}, step=2)
        wait_for(guest.flush)
        guest.close()
    assert [(row["attempt"], row["metrics"]["n"]) for row in job.rows()] == [(0, 1), (1, 2), (1, 4)]


def test_an_evaluator_that_comes_to_an_old_step_after_a_resume_erases_nothing(job):
    for first, evaluated in ((0, (10, 30)), (40, (20,))):
        with job.connect() as w, gatherd.guest(dir=job.dir) as guest:
            w.log({"loss": 1}, step=first)
            for step in evaluated:
                guest.log({"acc": step}, step=step)
    assert job.curve("acc") == {10: 10, 20: 20, 30: 30}


def test_a_guest_needs_the_token_and_to_be_told_its_job(job, monkeypatch):
    assert "a guest must be told its job" in str(error_of(gatherd.guest))
    job.start_chief("--bind", "tcp://127.0.0.1:0", env={"GATHERD_TOKEN": "t" * 32})
    address = job.chief_file()["address"]
    with job.connect():
        assert isinstance(error_of(gatherd.guest, address=address), gatherd.Refused)
        monkeypatch.setenv("GATHERD_TOKEN", "t" * 32)
        with gatherd.guest(address=address) as guest:
            guest.log({"x": 1}, step=0)
    assert job.curve("x") == {0: 1}


def test_guests_in_cpp_and_on_the_command_line(job):
    lines = "".join(json.dumps({"step": s, "metrics": {"reward": 3}}) + "\n" for s in (5, 2))
    with job.connect():
        result = cli("worker", "--guest", "--name", "eval", "--dir", job.dir, input=lines)
        assert (result.returncode, result.stderr) == (0, "")
        subprocess.run([BUILT / "guest_program", job.dir], check=True)
    assert job.curve("reward") == {2: 3, 5: 2}
    assert 'guest "eval"' in job.chief_log() and 'guest "cpp"' in job.chief_log()
    assert cli("worker", "--guest", "--rank", 0).returncode == 2


def visit(directory, count, dies):
    guests = [gatherd.guest(dir=directory) for _ in range(count)]
    for guest in guests:
        for step in (7, 3, 5):
            guest.log({"n": gatherd.sum(1)}, step=step)
    with ThreadPoolExecutor(count) as pool:
        assert all(pool.map(lambda guest: guest.flush(), guests))
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        list(pool.map(lambda guest: guest.close(), guests))


def test_a_thousand_guests_come_and_go_beside_a_training_job(job):
    def train(w):
        step = 0
        while not w.reduce({"stop": gatherd.max(os.path.exists("stop"))})["stop"]:
            w.log({"loss": w.rank}, step=step)
            step += 1
            time.sleep(0.05)  # Stands for a training step.
        return step

    chief = job.start_chief("--heartbeat-timeout", 8)
    trainers = [job.start(rank, 2, train) for rank in range(2)]
    wait_for(job.rows)
    resident = []
    for waves in (4, 16):
        for wave in range(waves):
            dies = wave % 4 == 0
            code = f"from {__name__} import visit; visit('run', 50, {dies})"
            process = job.spawn(sys.executable, "-c", code, env={"PYTHONPATH": ":".join(sys.path)})
            assert process.wait(120) == (-signal.SIGKILL if dies else 0), process.output
        wait_for(lambda: job.status()["guests"] == 0)
        resident.append(resident_mib(chief.pid))
    (job.scratch / "stop").touch()
    [steps] = {trainer.result() for trainer in trainers}
    assert job.curve("n") == {3: 1000, 5: 1000, 7: 1000}
    assert job.curve("loss") == dict.fromkeys(range(steps), 0.5)
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]
    print(f"the chief's MiB after 200 and 1,000 guests: {resident}")
    assert resident[1] - resident[0] < 8
