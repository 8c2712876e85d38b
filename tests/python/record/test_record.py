import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gatherd
from harness import cli, error_of, wait_for

SAMPLES = Path(__file__).parents[2] / "runs"


def log_steps(job, steps, value):
    with job.connect() as w:
        for step in steps:
            w.log({"x": value}, step=step)


def test_the_same_directory_again_is_a_new_attempt_and_keeps_the_old(job):
    log_steps(job, range(1, 13), 9)
    log_steps(job, range(11, 14), 5)
    rows = [(row["attempt"], row["step"], row["metrics"]["x"]) for row in gatherd.read(job.dir)]
    assert rows == [(0, step, 9) for step in range(1, 13)] + [(1, step, 5) for step in (11, 12, 13)]
    assert [(a["attempt"], a["outcome"]) for a in job.attempts()] == [
        (0, "completed"),
        (1, "completed"),
    ]


def test_a_large_config_is_kept_once_however_often_the_job_restarts(job):
    large = {f"path-{number}": "x" * 1000 for number in range(400)}
    configs = [{"small": 1}, large | {"resume": 7}, *[large] * 12]
    for some in (configs[:4], configs[4:]):
        chief = job.start_chief()
        for config in some:
            job.connect(config=config).close()
        chief.terminate()
        chief.succeed()
    job.connect().close()

    first, *earlier, newest, without = job.attempts()
    kept = [json.loads((job.dir / attempt["config_file"]).read_text()) for attempt in earlier]
    assert [first["config"], *kept, newest["config"]] == configs and "config" not in without
    assert (job.dir / "run.json").stat().st_size < 450_000
    assert len(list(job.dir.glob("config-*.json"))) == 2


def test_a_torn_line_is_skipped_and_never_joined_to_the_next(job):
    log_steps(job, [0], 1)
    with open(job.dir / "metrics.jsonl", "ab") as file:
        file.write(b'{"time":1,"attempt":0,"metrics":{"\xc3')
    assert len(list(gatherd.read(job.dir))) == 1
    log_steps(job, [1], 2)
    assert [row["metrics"]["x"] for row in gatherd.read(job.dir)] == [1, 2]
    assert len(cli("tail", "--json", job.dir).stdout.splitlines()) == 2


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_every_reader_takes_any_line_ending_and_counts_the_lines_it_leaves_out(job, capfd, ending):
    job.write_rows({"step": step, "metrics": {"x": step}} for step in range(3))
    path = job.dir / "metrics.jsonl"
    first, *others = path.read_bytes().splitlines()
    path.write_bytes(ending.join([first, b"", b"[1]", *others, b'{"time":1,"att']))
    warning = f'left out 2 lines of "{path}" that cannot be read as a row, first line 3'
    for flags, lines in (([], 4), (["--all"], 4), (["--all", "--format", "jsonl"], 3)):
        result = cli("export", job.dir, *flags)
        assert result.stdout.count("\n") == lines
        assert result.stderr == f"gatherd: warning: {warning}\n"
    result = cli("tail", "--no-follow", job.dir)
    assert result.stdout.count("\n") == 3 and "left out 2 lines" in result.stderr
    assert json.loads(cli("tail", "--no-follow", "--json", "-n", 2, job.dir).stdout)["step"] == 2
    for read in (gatherd.table, lambda dir: list(gatherd.read(dir))):
        assert len(read(job.dir)) == 3 and capfd.readouterr().err.count(warning) == 1


def test_a_record_that_an_editor_has_saved_reads_the_same(job):
    log_steps(job, range(3), 1)
    rows = list(gatherd.read(job.dir))
    path = job.dir / "metrics.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert list(gatherd.read(job.dir)) == rows


def test_a_damaged_run_file_is_kept_and_attempts_still_do_not_mix(job):
    log_steps(job, [0], 1)
    (job.dir / "run.json").write_text('{"format": 2,}')
    assert job.status()["diagnosis"][0].startswith("run.json is damaged: parse error at line 1")
    log_steps(job, [0], 2)
    assert [row["attempt"] for row in gatherd.read(job.dir)] == [0, 1]
    assert (job.dir / "run.json.damaged").exists()


def test_a_later_format_is_refused(job):
    log_steps(job, [0], 1)
    (job.dir / "run.json").write_text('{"format": 99}')
    assert "upgrade gatherd" in str(error_of(gatherd.read, job.dir))
    assert "upgrade gatherd" in str(error_of(job.connect))


def test_reading_what_is_no_run_is_an_error(tmp_path):
    assert "is not a run directory" in str(error_of(gatherd.read, tmp_path))


def test_follow_waits_for_the_run_and_ends_with_it(job):
    seen = []
    with ThreadPoolExecutor() as pool:
        follower = pool.submit(
            lambda: [seen.append(row["step"]) for row in gatherd.read(job.dir, follow=True)]
        )
        with job.connect() as w:
            w.log({"x": 1}, step=0, commit=True)
            wait_for(lambda: seen == [0])
            w.log({"x": 1}, step=1)
        follower.result(60)
    assert seen == [0, 1]


@pytest.mark.parametrize(
    ("sample", "losses"),
    [
        ("format-1", "{0: 1.5, 1: 'NaN', 2: 0.25}"),
        ("format-2", "{0: 1.5, 1: 'NaN', 2: 2.0, 3: 0.25}"),
        ("format-3", "{0: 5.0, 1: 4.0, 2: 2.0, 3: 7.0}"),
    ],
)
def test_each_released_format_exports_its_current_values(job, sample, losses):
    shutil.copytree(SAMPLES / sample, job.dir)
    assert str(job.curve("loss")) == losses


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_a_run_of_each_released_format_opens_whole_and_goes_on(job, sample):
    shutil.copytree(sample, job.dir)
    lines = [json.loads(line) for line in (sample / "metrics.jsonl").read_text().splitlines()]
    rows = list(gatherd.read(job.dir))
    assert [row.keys() for row in rows] == [line.keys() for line in lines]
    assert math.isnan(rows[1]["metrics"]["loss"]) and rows[0]["metrics"]["tokens"] == 2**53 + 1
    assert cli("tail", "--json", job.dir).stdout.count("\n") == len(lines)
    assert str(2**53 + 1) in cli("export", job.dir).stdout
    assert job.status()["outcome"] == job.attempts()[-1]["outcome"]
    before = [{"findings": []} | attempt for attempt in job.attempts()]
    log_steps(job, [9], 1)
    assert job.attempts()[:-1] == before
    assert job.rows()[:-1] == lines and job.rows()[-1]["attempt"] == len(before)
