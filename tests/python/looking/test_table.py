import fcntl
import io
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import types
import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest

import gatherd
from gatherd._reading import terminal
from harness import PATIENT, PROGRAM, cli, error_of, wait_for


@pytest.mark.parametrize("every_row", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_it_equals_export_after_rewinds_resumes_and_late_rows(job, seed, every_row):
    choose = random.Random(seed)
    rows = []
    for attempt in range(3):
        step, passes = choose.randrange(20), 0
        for _ in range(60):
            keys = choose.sample(["a", "b", "step", "metrics/step"], choose.randint(1, 4))
            row = {"attempt": attempt, "phase": choose.choice(["train", "val"])}
            if choose.random() < 0.1:
                passes, through, step = passes + 1, step, max(0, step - 5)
                row["rewinds"] = dict.fromkeys(keys, through)
            step += choose.randrange(3)
            metrics = {key: choose.choice([choose.random(), 3, None, "NaN"]) for key in keys}
            odd = choose.choice(
                [{}, {}, {"late": True}, {"amends": True}, {"group": {"name": "g"}}]
            )
            rows.append(row | odd | {"step": step, "pass": passes, "metrics": metrics})
    job.write_rows(rows)
    exported = cli("export", job.dir, *["--all"] * every_row).stdout
    expected = pd.read_csv(io.StringIO(exported)).fillna({"group": ""})
    pd.testing.assert_frame_equal(gatherd.table(job.dir, all=every_row), expected, check_exact=True)


def test_it_has_a_column_missing_only_if_one_of_its_rows_lacks_a_rank(job):
    job.write_rows(
        [
            {"step": 0, "metrics": {"missing": 1}, "missing": [1]},
            {"step": 0, "metrics": {"missing": 2}, "amends": True},
        ]
    )
    assert gatherd.table(job.dir).iloc[:, 4:].to_dict("list") == {"missing": [2]}
    assert gatherd.table(job.dir, all=True)["missing"].tolist() == [[1], None]
    job.write_rows([{"step": 1, "metrics": {"missing": 3}, "missing": [1, 3]}])
    assert gatherd.table(job.dir).iloc[:, 4:].to_dict("list") == {
        "missing": [None, [1, 3]],
        "metrics/missing": [2, 3],
    }


def test_values_keep_their_types(job):
    def body(w):
        for step in range(2):
            w.log({"count": gatherd.sum(2**60 + 1), "ok": gatherd.min(True)}, step)
        grid = gatherd.sum(np.ones((2, 3), np.int64), elementwise=True)
        w.log({"grid": grid, "h": gatherd.histogram([1.0, 2.0]), "note": gatherd.text("NaN")}, 2)

    job.run_threads(2, body)
    table = gatherd.table(job.dir)
    assert table["count"].tolist() == [2**61 + 2] * 2 + [pd.NA] and table["ok"].dtype == "boolean"
    last = table.iloc[2]
    assert last["grid"].dtype == np.int64 and last["grid"].tolist() == [[2] * 3] * 2
    assert last["h/counts"].sum() == 4 and last["note"] == "NaN"


def test_it_reads_only_the_keys_and_the_phase_that_are_asked_for(job, capsys):
    job.write_rows(
        [
            {"step": 0, "metrics": {"loss": 1.0, "grad/a": 2.0, "x[0]": 3.0}},
            {"step": 1, "metrics": {"grad/b": 4.0}},
            {"step": 1, "metrics": {"loss": 5.0}, "phase": "val"},
        ]
    )

    def values(**options):
        return gatherd.table(job.dir, **options).iloc[:, 3:].fillna(0).to_dict("list")

    assert values(keys="loss") == {"step": [0, 1], "loss": [1, 5]}
    assert values(phase="val") == {"step": [1], "loss": [5]}
    assert values(keys=["grad/*", "x[0]"], all=True) == {
        "step": [0, 1],
        "grad/a": [2, 0],
        "x[0]": [3, 0],
        "grad/b": [0, 4],
    }
    assert capsys.readouterr().err == ""
    assert values(keys=["lose"], phase="test") == {"step": []}
    assert 'no phase "test"' in (said := capsys.readouterr().err) and 'no key "lose"' in said


def test_a_table_that_would_be_nearly_all_gaps_is_refused_and_a_wide_one_is_one_block(job):
    job.write_rows({"step": step, "metrics": {f"key {step}": 0.5}} for step in range(15_000))
    assert "choose some with keys=" in str(error_of(gatherd.table, job.dir))
    table = gatherd.table(job.dir, keys="key 7??")
    assert table.shape == (100, 104)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table["mine"] = 1


def test_several_runs_make_one_table_and_a_list_with_their_outcomes(job):
    for name, rate in (("a", 0.1), ("deep/b/gatherd", 0.2)):
        w = gatherd.connect(dir=f"sweep/{name}", config={"optimizer": {"lr": rate}})
        for step in range(3):
            w.log(
                {"loss": rate * step} | ({"run": gatherd.sum(2**60 + 1)} if rate < 0.2 else {}),
                step,
            )
        w.close("out of data" if rate == 0.2 else None)
    table = gatherd.table(["sweep/a", "sweep/deep/b"])
    assert list(table) == ["run", "time", "attempt", "phase", "step", "loss", "metrics/run"]
    assert table.groupby("run")["loss"].last().to_dict() == {"sweep/a": 0.2, "sweep/deep/b": 0.4}
    assert table["metrics/run"][0] == 2**60 + 1

    runs = gatherd.runs("sweep").set_index("run")
    assert runs["outcome"].to_dict() == {"sweep/a": "completed", "sweep/deep/b": "failed"}
    assert pd.isna(runs["cause"]["sweep/a"]) and "out of data" in runs["cause"]["sweep/deep/b"]
    assert runs[["config/optimizer.lr", "train/loss"]].values.tolist() == [[0.1, 0.2], [0.2, 0.4]]
    assert runs["goodput"].dtype == float
    assert "is not a directory" in str(error_of(gatherd.runs, "absent"))


def test_duckdb_reads_what_export_writes_as_parquet(job):
    job.write_rows(
        [
            {"step": 0, "metrics": {"loss": "NaN", "n": 2**60 + 1, "grid": [[1, 2]], "odd": 1}},
            {"step": 1, "metrics": {"loss": 0.5}, "text": {"odd": "'; --"}, "missing": [2]},
            {"step": 2, "metrics": {"n": 1}},
        ]
    )
    assert cli("export", job.dir, "--format", "parquet", "-o", "run.parquet").returncode == 0
    query = "select isnan(loss), n, grid, odd, missing from 'run.parquet' order by step"
    assert duckdb.sql(query).fetchall() == [
        (True, 2**60 + 1, [[1, 2]], "1", None),
        (False, None, None, '"\'; --"', [2]),
        (None, 1, None, None, None),
    ]
    assert "needs a file, with -o" in cli("export", job.dir, "--format", "parquet").stderr
    assert cli("export", job.dir, "--keys", "n", "-o", "n.csv").stdout == ""
    assert duckdb.sql("select step from 'n.csv'").fetchall() == [(0,), (2,)]


def test_an_export_that_fails_leaves_the_old_file(job):
    job.write_rows([{"step": step, "metrics": {"x": 1}} for step in range(1000)])
    output = job.scratch / "out" / "run.csv"
    output.parent.mkdir()
    output.write_text("old")
    output.chmod(0o600)
    on_a_full_disk = ["env", "--ignore-signal=XFSZ", "prlimit", "--fsize=1000", PROGRAM]
    failed = subprocess.run(
        [*on_a_full_disk, "export", job.dir, "-o", output], capture_output=True, check=False
    )
    assert b"too large" in failed.stderr
    assert [path.read_text() for path in output.parent.iterdir()] == ["old"]
    assert cli("export", job.dir, "-o", output).returncode == 0
    assert (len(pd.read_csv(output)), output.stat().st_mode & 0o777) == (1000, 0o600)
    assert cli("export", job.dir, "-o", "/dev/stdout").stdout == output.read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_export_that_is_interrupted_leaves_no_draft(job, number):
    job.write_rows([{"attempt": attempt, "step": 0, "metrics": {"x": 1}} for attempt in (0, 1)])
    output = job.scratch / "out" / "run.csv"
    output.parent.mkdir()
    output.write_text("old")
    # Its note on the replaced value cannot be written, so it waits with its draft open.
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    command = ["env", "--default-signal", PROGRAM, "export", job.dir, "-o", output]
    with subprocess.Popen(command, stderr=full) as export:
        try:
            wait_for(lambda: len(list(output.parent.iterdir())) == 2, "the draft")
            export.send_signal(number)
            assert export.wait(PATIENT) == -number
        finally:
            os.close(unread)
            os.close(full)
    assert [path.read_text() for path in output.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(("glob", "key"), [("[^a]x", "bx"), ("\\*x", "*x"), ("[!*b]x", "ax")])
def test_a_glob_chooses_the_same_keys_in_a_table_and_in_csv(job, glob, key):
    keys = ["ax", "bx"] if key == "bx" else ["ax", "bx", "*x"]
    job.write_rows([{"step": 0, "metrics": dict.fromkeys(keys, 1)}])
    exported = pd.read_csv(io.StringIO(cli("export", job.dir, "--keys", glob).stdout))
    assert list(exported)[4:] == list(gatherd.table(job.dir, keys=[glob]))[4:] == [key]


def test_an_empty_run_has_no_rows_and_a_directory_that_is_no_run_is_named(job, capsys):
    assert "is not a run directory" in str(error_of(gatherd.table, job.scratch))
    job.write_rows([])
    table = gatherd.table(job.dir)
    assert (len(table), list(table)) == (0, ["time", "attempt", "phase", "step"])
    assert capsys.readouterr().err == ""
    (job.dir / "metrics.jsonl").write_text("step,loss\n0,1\n")
    assert len(gatherd.table(job.dir)) == 0 and "no line of" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("absent", "call", "extra"),
    [
        ("pandas", "gatherd.table('run')", "report"),
        ("pyarrow", "command('report', 'run')", "report"),
        ("uvicorn", "command('view', 'run')", "report"),
        ("wandb", "command('forward', 'run', '--to', 'wandb')", "wandb"),
        ("mlflow", "command('forward', 'run', '--to', 'mlflow')", "mlflow"),
    ],
)
def test_a_missing_extra_gives_the_line_that_installs_it(absent, call, extra):
    script = f"""if True:
        import sys, gatherd.__main__
        assert not {{"pandas", "pyarrow", "wandb", "mlflow"}} & sys.modules.keys()
        sys.modules[{json.dumps(absent)}] = None
        def command(*arguments):
            sys.argv[1:] = arguments
            gatherd.__main__.main()
        {call}"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1 and result.stderr.endswith(f"pip install 'gatherd[{extra}]'\n")


def test_long_work_shows_progress_on_a_terminal_alone(capsys, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(terminal, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    for is_terminal, shown in ((False, ""), (True, "\r\x1b[Ka\\x1b: 5% read\r\x1b[K")):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        with terminal.Progress() as progress:
            progress.show("a\x1b: 5% read")
        assert capsys.readouterr().err == shown
