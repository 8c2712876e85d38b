import json
import os
import signal
import sys
from pathlib import Path

import pytest

from harness import PROGRAM, cli, is_running, wait_for


def run(job, ranks, script, *flags):
    return cli("run", "-n", ranks, "--dir", job.dir, *flags, "--", sys.executable, "-c", script)


def start(job, ranks, script, *flags):
    return job.spawn(
        PROGRAM, "run", "-n", ranks, "--dir", job.dir, *flags, "--", sys.executable, "-c", script
    )


def pids_in(output):
    return [int(line.split()[-1]) for line in output.splitlines() if " pid: " in line]


def test_output_is_prefixed_line_by_line_and_keeps_its_stream(job):
    result = run(
        job,
        2,
        "import os, sys; print('a\\nb', os.environ['RANK'], end=''); sys.stderr.write('oops\\n')",
    )
    assert result.returncode == 0
    assert sorted(result.stdout.splitlines()) == ["[0] a", "[0] b 0", "[1] a", "[1] b 1"]
    assert "[1] oops" in result.stderr and "[chief]" in result.stderr


def test_arguments_after_the_separator_reach_the_worker_unchanged(job):
    result = cli(
        "run", "--dir", job.dir, "--", "printf", "%s|", "-n", "--dir", "[a,b]", "", "--", "run"
    )
    assert result.stdout == "[0] -n|--dir|[a,b]||--|run|\n"


def test_settings_reach_the_chief(job):
    result = run(
        job,
        2,
        "import gatherd; w = gatherd.connect(); w.log({'a': w.rank, 'b': 1}, 0)",
        "--per-rank",
        "a",
        "--per-rank",
        "b",
        "--log-level",
        "error",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert job.rows()[0]["per_rank"] == {"a": [0, 1], "b": [1, 1]}


def run_with_no_dir(script, *flags):
    command = sys.executable, "-c", script
    return cli("run", "-n", 2, "--on-finding", "cat >> told", *flags, "--", *command)


def dirs_that_were_told():
    return [Path(json.loads(line)["dir"]).name for line in Path("told").read_text().splitlines()]


def test_with_no_dir_the_flags_apply_to_the_scripts_runs():
    script = """if True:
        import gatherd
        for dir in ("first", "second"):
            with gatherd.connect(dir=dir) as w:
                w.reduce({"loss": float("nan") if w.rank else 1.0}, step=0, phase="train")
        """
    result = run_with_no_dir(script, "--stdout", "--prometheus", "127.0.0.1:0")
    assert result.returncode == 0, result.stderr
    assert sorted(dirs_that_were_told()) == ["first", "second"]
    assert '"loss":"NaN"' in result.stdout and "finding (nonfinite)" in result.stderr
    assert "waiting for the other ranks" not in result.stderr
    assert [path.resolve().name for path in Path("gatherd-runs").iterdir()] == ["first"]
    assert Path(json.loads(cli("status", "--json").stdout)["dir"]).name == "first"


def test_the_chief_stays_with_a_run_that_has_begun(job):
    script = """if True:
        import gatherd
        with gatherd.connect() as w, gatherd.connect(dir="other") as other:
            other.barrier()
            w.reduce({"x": 1}, step=0, phase="train")
        """
    result = run_with_no_dir(script)
    assert result.returncode == 0, result.stderr
    job.adopt_default_directory()
    assert job.curve("x") == {0: 1} and "moving the chief" not in result.stderr


def test_a_scripts_dir_that_cannot_be_made_is_its_error():
    Path("file").touch()
    result = run_with_no_dir("import gatherd; gatherd.connect(dir='file/run')", "--grace", 0)
    assert result.returncode == 1 and "[0] gatherd." in result.stderr
    assert "file/run" in result.stderr


def test_a_failure_stops_the_rest_returns_its_code_and_leaves_no_process(job):
    script = """if True:
        import gatherd, os, signal, subprocess, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        w = gatherd.connect()
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print("own pid:", os.getpid(), "\\nchild pid:", daemon.pid)
        w.barrier()
        os._exit(7) if w.rank == 1 else time.sleep(600)
        """
    result = run(job, 3, script, "--grace", 0.2)
    assert result.returncode == 7
    assert "rank 1 exited with code 7" in result.stderr
    assert len(pids_in(result.stdout)) == 6 and not any(map(is_running, pids_in(result.stdout)))
    assert job.attempts()[0]["failed_rank"] == 1 and not job.chief_file()


def test_the_exit_code_is_that_of_the_cause_not_of_a_victim_that_exits_first(job):
    script = """if True:
        import gatherd, os, sys, time
        try:
            with gatherd.connect() as w:
                victim = w.allgather(os.getpid())[0]
                sys.exit(3) if w.rank else w.barrier()
        finally:
            while w.rank and os.path.exists(f"/proc/{victim}"):
                time.sleep(0.01)
        """
    assert run(job, 2, script).returncode == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_are_forwarded_and_the_chief_serves_until_the_workers_end(job, number):
    script = f"""if True:
        import gatherd, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
        with gatherd.connect() as w:
            print("ready")
            w.reduce({{"signal": int(signal.sigwait([{number}]))}}, step=0, phase="end")
        """
    launcher = start(job, 2, script)
    wait_for(lambda: launcher.output.count("ready") == 2)
    launcher.send_signal(number)
    assert launcher.wait(60) == 0, launcher.output
    assert job.rows()[0]["metrics"] == {"signal": number}


def test_a_killed_launcher_takes_its_workers_and_chief_along(job):
    launcher = start(job, 2, "import os, time; print('own pid:', os.getpid()); time.sleep(600)")
    wait_for(lambda: len(pids_in(launcher.output)) == 2)
    pids = [*pids_in(launcher.output), job.chief_file()["pid"]]
    launcher.kill()
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_chief_that_dies_is_restarted(job):
    script = """if True:
        import gatherd, os, time
        with gatherd.connect() as w:
            w.log({"x": 1}, 0)
            print("ready")
            while not os.path.exists("go") or not w.flush():
                time.sleep(0.01)
            w.log({"x": 2}, 1)
        """
    launcher = start(job, 1, script)
    wait_for(lambda: "ready" in launcher.output)
    os.kill(job.chief_file()["pid"], signal.SIGKILL)
    wait_for(lambda: "connected to the chief again" in launcher.output)
    Path("go").touch()
    assert launcher.wait(60) == 0
    assert [row["metrics"]["x"] for row in job.rows()] == [1, 2]


def test_a_missing_program_and_a_killed_worker_have_the_shells_codes(job):
    missing = cli("run", "--dir", job.dir, "--", "no-such-program")
    assert missing.returncode == 127 and 'cannot run "no-such-program"' in missing.stderr
    assert run(job, 1, "import os; os.kill(os.getpid(), 9)").returncode == 137
