"""What an attempt records of the program that ran."""

import platform
import subprocess
import sys

import pytest

import gatherd

SCRIPT = """
import sys, types, gatherd
sys.modules["torch"] = types.SimpleNamespace(__version__="2.9.0+cpu")
gatherd.connect(dir=sys.argv[1]).close()
"""


def git(*arguments):
    command = ("git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments)
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.mark.parametrize("layout", ["loose", "packed", "detached", "worktree"])
def test_an_attempt_has_the_command_the_commit_and_the_versions(job, layout):
    git("init", "code")
    (job.scratch / "code/train.py").write_text(SCRIPT)
    git("-C", "code", "add", ".")
    git("-C", "code", "commit", "-m", "first")
    step = {
        "loose": ["status"],
        "packed": ["pack-refs", "--all"],
        "detached": ["checkout", "--detach"],
        "worktree": ["worktree", "add", "../tree"],
    }
    git("-C", "code", *step[layout])
    script = "tree/train.py" if layout == "worktree" else "code/train.py"
    job.spawn(sys.executable, script, job.dir, "--api-key", "x7-y", "\udcff").succeed()
    [attempt] = job.attempts()
    told = [sys.executable, script, str(job.dir), "--api-key", "[redacted]", r"\udcff"]
    assert attempt["command"] == told
    assert attempt["git_commit"] == git("-C", "code", "rev-parse", "HEAD")
    assert attempt["versions"] == {
        "gatherd": gatherd.__version__,
        "python": platform.python_version(),
        "torch": "2.9.0+cpu",
    }


def test_a_long_command_is_cut_and_a_later_attempt_keeps_the_earlier_one(job):
    job.spawn(sys.executable, "-c", SCRIPT, job.dir, *["\x01" * 1000] * 100).succeed()
    job.connect().close()
    first, second = job.attempts()
    assert 8000 < len("".join(first["command"])) < 8200
    assert first["command"][-1].endswith("...")
    assert "git_commit" not in first
    assert second["command"] == sys.orig_argv
