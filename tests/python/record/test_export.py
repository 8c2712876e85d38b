import csv
import io
import json
import math

import numpy as np
import pandas as pd
import pytest

import gatherd
from harness import cli, peak_memory_of


def exported(job, *flags):
    result = cli("export", job.dir, *flags)
    assert result.returncode == 0, result.stderr
    return io.StringIO(result.stdout)


def test_a_resume_keeps_the_old_steps_up_to_the_new_ones_and_pandas_reads_both_formats(job):
    for steps, value in ((range(1, 13), 9), (range(11, 14), 5)):
        with job.connect() as w:
            for step in steps:
                w.log({"x": value}, step=step)
    expected = [[step, 9 if step <= 10 else 5] for step in range(1, 14)]
    assert pd.read_csv(exported(job))[["step", "x"]].values.tolist() == expected
    lines = pd.read_json(exported(job, "--format", "jsonl"), lines=True)
    assert [[row.step, row.metrics["x"]] for row in lines.itertuples()] == expected
    assert len(job.rows()) == 15


def test_rows_are_joined_key_by_key(job):
    job.write_rows(
        [
            {"step": 1, "source": "reduce", "metrics": {"a": 1, "b": 1, "old": 1}},
            {
                "step": 1,
                "metrics": {"a": 2, "b": "NaN", "c": 2, "gap": None},
                "nonfinite": {"b": [0]},
            },
            {"step": 1, "late": True, "metrics": {"c": 3, "gap": 3, "new": 3}},
            {"step": 1, "late": True, "metrics": {"new": 4}},
            {"step": 1, "attempt": 1, "metrics": {"old": 5}},
            {"step": 1, "source": "reduce", "group": {"name": "g"}, "metrics": {"a": 6}},
            {"step": 0, "phase": "val", "metrics": {"a": 7}},
            {"step": 0, "late": True, "metrics": {"a": 8}},
        ]
    )
    rows = [json.loads(line) for line in exported(job, "--format", "jsonl")]
    assert [(row["phase"], row["step"], row["metrics"]) for row in rows] == [
        ("train", 0, {"a": 8}),
        ("train", 1, {"old": 5, "a": 1, "b": 1, "c": 2, "gap": 3, "new": 3}),
        ("train", 1, {"a": 6}),
        ("val", 0, {"a": 7}),
    ]
    assert "nonfinite" not in rows[1] and rows[2]["group"] == {"name": "g"}
    table = pd.read_csv(exported(job, "--keys", "ne*,gap"))
    assert (
        table.columns.tolist() == ["time", "attempt", "phase", "step", "group", "gap", "new"]
        and len(table) == 1
    )


def test_csv_has_a_column_missing_only_if_one_of_its_rows_lacks_a_rank(job):
    def cells(*flags):
        return [row[3:] for row in csv.reader(exported(job, *flags))]

    job.write_rows(
        [
            {"step": 0, "metrics": {"x": 1}, "missing": [1]},
            {"step": 0, "metrics": {"x": 2}, "amends": True},
        ]
    )
    assert cells() == [["step", "x"], ["0", "2"]]
    assert cells("--all") == [["step", "missing", "x"], ["0", "[1]", "1"], ["0", "", "2"]]
    job.write_rows(
        [
            {"step": 1, "metrics": {"missing": 3}, "missing": [1, 3]},
            {"step": 1, "metrics": {"x": 4}, "source": "reduce"},
        ]
    )
    assert cells() == [
        ["step", "missing", "x", "metrics/missing"],
        ["0", "", "2", ""],
        ["1", "[1,3]", "4", "3"],
    ]
    assert cells("--keys", "x") == [["step", "x"], ["0", "2"], ["1", "4"]]


def test_values_survive_csv(job):
    values = {
        "big": gatherd.sum(2**53 + 1),
        "third": 1 / 3,
        "low": -math.inf,
        "nan": math.nan,
        "vote": gatherd.min(True),
        "grid": gatherd.sum(np.eye(2, dtype=int), elementwise=True),
    }
    job.run_threads(1, lambda w: w.log(values, step=0))
    [row] = pd.read_csv(exported(job)).to_dict("records")
    assert (row["big"], row["third"], row["low"], row["vote"]) == (
        2**53 + 1,
        pytest.approx(1 / 3, rel=1e-15),
        -math.inf,
        True,
    )
    assert math.isnan(row["nan"]) and json.loads(row["grid"]) == [[1, 0], [0, 1]]


def test_no_name_is_a_formula_or_an_escape_or_shares_a_column(job):
    names = [
        "=1+1",
        "'=1+1",
        "+a",
        "-a",
        "@a",
        " =a",
        "\t=a",
        "a;=b",
        'a,"b"\n',
        "\x1b[2J",
        "step",
        "metrics/step",
        "",
        "é",
    ]
    job.run_threads(
        1, lambda w: w.log({name: index for index, name in enumerate(names)}, step=0, phase="=cmd")
    )
    text = exported(job).getvalue()
    header, row = csv.reader(io.StringIO(text))
    assert len(set(header)) == 4 + len(names) and row[4:] == [
        f"{index}.0" for index in range(len(names))
    ]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in header + row)
    assert all(letter.isprintable() for letter in text.replace("\n", "")) and header[-1] == "é"
    as_json = exported(job, "--format", "jsonl").getvalue()
    assert list(json.loads(as_json)["metrics"]) == names and "\x1b" not in as_json


def test_memory_does_not_grow_with_the_record(job):
    def peak_with(first, count):
        line = '{"time":1,"attempt":0,"phase":"a","step":%d,"metrics":{"x":1}}\n'
        job.dir.mkdir(exist_ok=True)
        with open(job.dir / "metrics.jsonl", "a") as file:
            file.writelines(line % step for step in range(first, first + count))
        return peak_memory_of("export", job.dir)

    small = peak_with(0, 270_000)
    assert peak_with(270_000, 270_000) < small + 4 < 64
