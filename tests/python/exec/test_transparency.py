"""A command under `gatherd exec` behaves as it does without. None of these imports PyTorch."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from harness import PROGRAM, ROOT, cli, is_running, wait_for

COUNTS_SIGNALS = """
import os, signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.getpid(), flush=True)
while (got := signal.sigwait(wanted)) != signal.SIGUSR2:
    print("got", got.name, flush=True)
print("read", input())
"""
# A rank that starts in a moment.
LOGS = "import wandb; wandb.init(mode='disabled'); wandb.log({'x': 1}); print('done')"


def under_exec(*command, **options):
    return cli("exec", "--dir", "run", "--", *command, **options)


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_input_output_and_the_exit_code_are_the_commands():
    result = under_exec("sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "[a,b] --dir", input="in")
    assert (result.returncode, result.stdout) == (7, "in")
    own, note = result.stderr.splitlines()
    assert own == "[a,b] --dir" and "no rank attached" in note
    assert under_exec("sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV
    missing = under_exec("no-such-program")
    assert missing.returncode == 127 and missing.stderr.count("\n") == 1
    dispositions = ("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    assert under_exec(*dispositions).stdout == subprocess.check_output(dispositions, text=True)


def test_a_signal_to_exec_alone_is_passed_on_and_a_kill_takes_the_command_along(job):
    launch = job.spawn(PROGRAM, "exec", "--", sys.executable, "-c", COUNTS_SIGNALS)
    pid = wait_for(lambda: launch.output.split()[1:])[0]
    for number in (signal.SIGTERM, signal.SIGUSR1):
        launch.send_signal(number)
        wait_for(lambda name=number.name: f"got {name}" in launch.output)
    launch.kill()
    wait_for(lambda: not is_running(pid))


def test_on_a_terminal_ctrl_c_comes_once_and_the_command_can_read(tmp_path):
    ours, theirs = pty.openpty()
    command = ("setsid", "--ctty", PROGRAM, "exec", "--", sys.executable, "-c", COUNTS_SIGNALS)
    with (
        subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as launch,
        open(ours, "wb", buffering=0) as keyboard,
    ):
        os.close(theirs)
        assert launch.stdout.readline().startswith("ready")
        keyboard.write(b"\x03")
        assert launch.stdout.readline() == "got SIGINT\n"
        # It comes after anything that exec passes on for the Ctrl-C.
        launch.send_signal(signal.SIGUSR2)
        keyboard.write(b"typed\n")
        assert launch.stdout.read() == "read typed\n"


def test_job_control_stops_and_continues_both(job):
    command = (PROGRAM, "exec", "--", sys.executable, "-c", COUNTS_SIGNALS)
    launch = job.spawn(*command, preexec_fn=os.setpgrp)
    both = (launch.pid, wait_for(lambda: launch.output.split()[1:])[0])
    os.killpg(launch.pid, signal.SIGTSTP)
    wait_for(lambda: all(state_of(pid) == "T" for pid in both))
    os.killpg(launch.pid, signal.SIGCONT)
    wait_for(lambda: all(state_of(pid) == "S" for pid in both))
    launch.kill()


def test_a_python_has_its_own_sitecustomize_path_and_modules(tmp_path, monkeypatch):
    look = """import json, sys
own = getattr(sys.modules.get("sitecustomize"), "OWN", None)
print(json.dumps([own, sys.path, sorted(sys.modules.keys() - {"atexit"})]))"""
    command = (sys.executable, "-c", look)
    assert under_exec(*command).stdout == subprocess.check_output(command, text=True)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("OWN = 7; print('once')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    alone = subprocess.check_output(command, text=True)
    assert json.loads(alone.splitlines()[1])[0] == 7
    assert under_exec(*command).stdout == alone
    assert under_exec(PROGRAM, "exec", "--", *command).stdout == alone


@pytest.fixture
def bare_python(tmp_path, monkeypatch):
    """It has no gatherd, and a library of the name `wandb` that does nothing."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    [site] = tmp_path.glob("bare/lib/*/site-packages")
    (site / "wandb.py").write_text("")
    return tmp_path / "bare/bin/python", site


def test_exec_says_why_no_rank_has_attached(bare_python, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    script = ("-c", "import wandb; print('done')")
    for flags, reason in (((), "has no gatherd"), (("-I",), "python -I")):
        result = under_exec(bare_python[0], *flags, *script)
        assert (result.returncode, result.stdout) == (0, "done\n")
        [line] = result.stderr.splitlines()
        assert "no rank attached" in line and reason in line


def test_a_gatherd_that_was_built_for_another_python_costs_one_line(bare_python, monkeypatch):
    python, site = bare_python
    (site / "wandb.py").unlink()
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "client/python"))
    result = under_exec(python, "-B", "-c", LOGS)
    assert (result.returncode, result.stdout) == (0, "done\n")
    [line] = result.stderr.splitlines()
    assert "runs without gatherd" in line and "_native" in line


def test_an_installed_gatherd_attaches_though_a_script_replaces_pythonpath(job, bare_python):
    python, site = bare_python
    (site / "wandb.py").unlink()
    folders = (PROGRAM.parents[2], sysconfig.get_path("purelib"))
    (site / "libraries.pth").write_text("\n".join(map(str, folders)))
    shutil.copy(ROOT / "client/python/gatherd-exec.pth", site)
    result = under_exec("env", "PYTHONPATH=.", python, "-c", LOGS)
    assert (result.stderr, job.curve("x")) == ("", {0: 1})


def test_a_directory_that_cannot_be_used_costs_one_line(job):
    Path("file").touch()
    job.dir.mkdir()
    (job.dir / "run.json").write_text('{"format": 99}')
    for directory, reason in (("file/run", "file/run"), (job.dir, "format 99")):
        result = cli("exec", "--dir", directory, "--", sys.executable, "-c", LOGS)
        assert (result.returncode, result.stdout) == (0, "done\n")
        [line] = result.stderr.splitlines()
        assert "runs without gatherd" in line and reason in line


def test_a_wrong_setting_is_refused_before_the_job_starts():
    for flags in (("--patience", "soon"), ("--watch", "0"), ("--stdout",)):
        result = cli("exec", *flags, "--", "echo", "ran")
        assert (result.returncode, result.stdout) == (2, "")
