import json
import os
import re
import signal
import subprocess

import gatherd
from harness import PROGRAM, cli, on_terminal, wait_for, without_colour


def test_it_follows_a_run_from_before_it_begins_to_its_end(job):
    tail = job.spawn(PROGRAM, "tail", job.dir)
    wait_for(lambda: "waiting for a run" in tail.output)
    with job.connect() as w:
        w.log({"loss": 0.25, "a\x1b[2J\nb": gatherd.sum(3)}, step=7, commit=True)
        wait_for(lambda: "train step 7  loss=0.25  a\\u001b[2J\\nb=3\n" in tail.output)
        w.log({"loss": float("nan")}, step=8)
    assert tail.wait(60) == 0
    assert 'train step 8  loss=NaN  (nonfinite: {"loss":[0]})\n' in tail.output
    assert tail.output.endswith("info: stopped: no rank is left\n")


def test_the_last_rows_of_the_newest_run():
    with gatherd.connect() as w:
        for step in range(5000):
            w.log({"x": step}, step=step)
    lines = cli("tail", "--no-follow", "--json", "-n", 2).stdout.splitlines()
    assert [json.loads(line) for line in lines] == list(gatherd.read(w.dir))[-2:]
    assert cli("tail", "--no-follow", "nowhere").returncode == 1


def test_rows_and_the_log_are_merged_by_time_across_rotated_files(job, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    job.write_rows({"time": time, "step": time, "metrics": {"a": 1, "b": 2}} for time in (1, 3, 5))
    (job.dir / "chief.1.log").write_text(
        "1970-01-01T01:00:02.000+01:00 warning first\n  of two lines\n"
    )
    (job.dir / "chief.log").write_text("1970-01-01T00:00:04.500+00:00 info second\x1b[2J\n")
    everything = [
        "00:00:01 train step 1  a=1  b=2",
        "00:00:02 warning: first",
        "           of two lines",
        "00:00:03 train step 3  a=1  b=2",
        "00:00:04 info: second\\u001b[2J",
        "00:00:05 train step 5  a=1  b=2",
    ]

    def shown(*flags):
        return cli("tail", "--no-follow", *flags, job.dir).stdout.splitlines()

    assert shown() == everything and shown("-n", 2) == everything[3:] and shown("-n", 0) == []
    assert shown("--log") == [*everything[1:3], everything[4]] and shown("--log", "-n", 1) == [
        everything[4]
    ]
    assert json.loads(shown("--log", "--json")[0]) == {
        "time": 2,
        "level": "warning",
        "message": "first\n  of two lines",
    }
    assert shown("--keys", "[b-z]*")[0] == "00:00:01 train step 1  b=2"
    assert (
        shown("--json", "--keys", "c") == []
        and len(json.loads(shown("--json", "--keys", "a", "--keys", "b")[0])["metrics"]) == 2
    )


def test_it_outlives_a_rotation_and_a_restart_of_the_chief(job):
    with job.connect() as w:
        tail = job.spawn(PROGRAM, "tail", job.dir)
        w.log({"x": 1}, step=0, commit=True)
        wait_for(lambda: "step 0" in tail.output and "every rank has joined" in tail.output)
        (job.dir / "chief.log").rename(job.dir / "chief.1.log")
        os.kill(job.chief_file()["pid"], signal.SIGKILL)
        w.log({"x": 1}, step=1)
        wait_for(w.flush)
    tail.succeed()
    assert [
        tail.output.count(text) for text in ("step 0", "step 1 ", "begins", "goes on", "stopped")
    ] == [1] * 5


def test_a_remote_tail_shows_all_that_a_local_one_does_and_ends_with_the_run(job, monkeypatch):
    monkeypatch.setenv("GATHERD_TOKEN", cli("token").stdout)
    job.start_chief("--bind", "tcp://127.0.0.1:0", "--exit-when-done")
    with job.connect() as w:
        for step in range(5000):
            w.log({"x": step}, step=step, commit=True)
        tail = job.spawn(PROGRAM, "tail", "--address", job.chief_file()["address"])
        wait_for(lambda: "step 4999" in tail.output)
        w.log({"x": 1}, step=5000)
    tail.succeed()
    assert sorted(tail.output.splitlines()) == sorted(cli("tail", job.dir).stdout.splitlines())


def test_a_terminal_gets_colour_and_columns_and_a_pipe_gets_every_key(job):
    wide = {f"key{index}": 1 for index in range(30)}
    job.write_rows(
        {"step": step, "metrics": {"漢字": value, "lr": 0.5} | wide, "missing": [1]}
        for step, value in enumerate((0.5, 1 / 3, 100.25))
    )
    coloured = on_terminal("tail", "--no-follow", job.dir)
    plain = on_terminal("tail", "--no-follow", job.dir, NO_COLOR="1")
    assert "\x1b[" in coloured and without_colour(coloured) == plain
    rows = [line for line in plain.splitlines() if " lr " in line]
    assert len(rows) == 3 and len({line.index(" lr ") for line in rows}) == 1
    assert (
        all(len(line) + 2 <= 80 and re.search(r" \+\d+$", line) for line in rows)
        and "missing" in plain
    )
    assert "key29=1" in cli("tail", "--no-follow", job.dir).stdout


def test_the_end_of_a_huge_record_is_found_without_reading_it(job):
    job.dir.mkdir()
    with open(job.dir / "metrics.jsonl", "wb") as file:
        # A terabyte, which is a hole and takes no space.
        file.seek(2**40)
        file.write(b"\n")
    job.write_rows({"step": step, "metrics": {}} for step in range(30))
    assert len(cli("tail", "--no-follow", "-n", 25, job.dir).stdout.splitlines()) == 25
    (job.dir / "run.json").write_text('{"format": 1}')
    assert len(on_terminal("tail", job.dir).splitlines()) == 20
    (job.dir / "metrics.jsonl").unlink()


def test_a_reader_that_leaves_is_no_error(job):
    job.write_rows({"step": step, "metrics": {}} for step in range(20_000))
    for command in ("tail", "export"):
        with subprocess.Popen([PROGRAM, command, job.dir], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.stdout.close()
            assert process.wait(60) == 0
