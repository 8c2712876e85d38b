"""Help, settings, and `chief`."""

import json
import re
import signal
import subprocess

import pytest

import gatherd
from harness import PROGRAM, ROOT, cli, error_of, wait_for


def test_version():
    assert cli("--version").stdout == f"gatherd {gatherd.__version__}\n"


@pytest.mark.parametrize(
    "command", ["", "run", "chief", "worker", "tail", "status", "export", "token"]
)
def test_help_has_examples(command):
    result = cli(*command.split(), "--help")
    assert (
        result.returncode == 0 and f"gatherd {command}" in result.stdout.partition("Examples:")[2]
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "frobnicate",
        "chief --nope",
        "run -n 0 -- true",
        "run",
        "tail -n -1",
        "export --format xml",
        "status run --address a:1",
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    result = cli(*arguments.split())
    assert result.returncode == 2 and "--help" in result.stderr


def test_the_commented_config_has_every_setting_and_loads_as_editors_save_it(job):
    text = (ROOT / "config" / "gatherd.jsonc").read_text()
    flags = set(re.findall(r"^\s+--([a-z-]+)", cli("chief", "--help").stdout, re.MULTILINE))
    keys = {key.replace("_", "-") for key in re.findall(r'"([a-z_]+)":', text)}
    assert keys == flags - {"config", "exit-when-done"}
    (job.scratch / "saved.jsonc").write_bytes(
        b"\xef\xbb\xbf\r\n" + text.replace("\n", "\r\n").encode()
    )
    job.start_chief("--config", "saved.jsonc")


def test_flags_beat_variables_which_beat_the_file(job):
    (job.scratch / "c.json").write_text('{"world_size": 5 /* five */}')
    for flags, env, size in [
        ((), {}, 5),
        ((), {"GATHERD_WORLD_SIZE": 6}, 6),
        (("--world-size", 7), {"GATHERD_WORLD_SIZE": 6}, 7),
    ]:
        chief = job.start_chief("--config", "c.json", *flags, env=env)
        assert f"{size} on the chief" in str(error_of(job.connect))
        chief.terminate()
        chief.wait()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '{"patiense": 1}',
            '"patiense" (in "c.json") is not a setting; the settings are dir, world_size',
        ),
        (
            '{"patience": "60"}',
            'patience (in "c.json") is "60", and must be a number of seconds, from 0',
        ),
        ('{"patience": -1}', "is -1, and must be a number of seconds"),
        ('{"patience": true}', "is True, and must be a number of seconds"),
        ('{"world_size": 1.9}', "is 1.9, and must be an integer from 1 to 1048576"),
        ('{"max_round_bytes": "2 parsecs"}', "must be a size from 1 KiB"),
        ('{"per_rank": "loss"}', "must be a list"),
        ('{"log_level": "loud"}', 'must be "info", "warning" or "error"'),
        ('{"patience": 1, "patience": 2}', "is set twice"),
        ('{\n"patience": 1,\n}', "line 3"),
        ("[]", "must be a JSON object"),
        ("[" * 100_000, "nested more than 8 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_setting_names_the_key_and_what_is_allowed(job, content, message):
    (job.scratch / "c.json").write_text(content)
    result = cli("chief", "--dir", job.dir, "--config", "c.json")
    assert result.returncode == 2 and message in result.stderr
    assert not job.dir.exists()


def test_a_bad_flag_and_a_misspelt_variable(job):
    assert (
        'heartbeat_timeout (--heartbeat-timeout) is "3x"'
        in cli("chief", "--heartbeat-timeout", "3x").stderr
    )
    assert "did you mean GATHERD_PATIENCE?" in job.start_chief(env={"GATHERD_PATIENSE": 1}).output


def test_a_chief_serves_attempt_after_attempt_and_writes_open_rows_when_stopped(job):
    chief = job.start_chief()
    second = cli("chief", "--dir", job.dir)
    assert second.returncode == 1 and f"pid {chief.pid}" in second.stderr
    assert job.run_threads(2, lambda w: w.allgather(1))[0] == [1, 1]
    with job.connect() as w:
        w.log({"x": 1}, step=0)
        w.flush()
        chief.send_signal(signal.SIGINT)
        assert chief.wait(60) == 0
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed", "interrupted"]
    assert job.rows()[0]["attempt"] == 1
    assert "stopped: got SIGINT" in chief.output and "stopped: got SIGINT" in job.chief_log()


def test_stdout_has_every_row_even_for_a_reader_that_falls_behind(job):
    job.run_threads(1, lambda w: w.log({"x": -1}, step=0))
    command = [PROGRAM, "chief", "--dir", job.dir, "--stdout", "--exit-when-done"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as chief:
        wait_for(job.chief_file)
        with job.connect() as w:
            for step in range(3000):
                w.reduce({"x": step}, step=step, phase="val")
            rows = [json.loads(chief.stdout.readline()) for _ in range(3000)]
            w.log({"x": 1}, step=0)
        assert rows + [json.loads(line) for line in chief.stdout] == job.rows()[1:]
