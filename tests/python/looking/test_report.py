import math
import sys
from pathlib import Path

import numpy as np
import pytest

import gatherd
from browser import chromium
from gatherd._report.thinning import thinned
from harness import PROGRAM, cli, wait_for
from hosts import Host

MARKUP = "</script><img src=x onerror='document.title=1'><b>&amp; $runs %{x}"


@pytest.fixture(scope="module")
def page():
    with chromium() as opened:
        yield opened


def report(*dirs):
    result = cli("report", *dirs, "-o", "report.html")
    assert (result.returncode, result.stderr) == (0, "")
    return Path("report.html")


def troubled_run(job):
    """It rolls back, fails on rank 1, and is resumed to fail again."""

    def attempt(steps, w):
        for step in steps:
            with w.timer("data"):
                values = {f"grad/{name}/norm": step + 1.0 for name in ("head", MARKUP)}
            values |= {
                "loss": 1 / (1 + step) + w.rank,
                MARKUP: 1,
                "lengths": gatherd.histogram([1.0, step]),
            }
            w.log(values | {"sample": gatherd.text(MARKUP)}, step)
        w.barrier()
        w.close(MARKUP if w.rank == 1 else None)

    for number, steps in enumerate([[*range(8), *range(5, 12)], range(10, 15)]):
        job.run_threads(
            2, lambda w, steps=steps: attempt(steps, w), config={"lr": 0.1, MARKUP: MARKUP}
        )
        wait_for(lambda number=number: f"attempt {number} failed" in job.chief_log())
        wait_for(lambda: not job.chief_file())


def test_a_troubled_run_is_drawn_with_its_verdict_and_its_markup_as_text(job, page):
    troubled_run(job)
    page.open(report(job.dir))
    [cause] = page.texts(".cause")
    assert cause == job.status()["diagnosis"][0] and cause.startswith("rank 1") and MARKUP in cause
    least, greatest, loss = page.drawn("#headlines")
    assert dict(zip(loss["x"], loss["y"], strict=True)) == pytest.approx(job.curve("loss"))
    assert {*least["text"], *greatest["text"]} == {"least: rank 0", "greatest: rank 1"}
    labels = page.texts("#headlines .annotation-text")
    assert sorted(set(labels)) == ["attempt 1", "raised: rank 1", "rewind"]

    assert page.drawn("#arrays")[-1]["name"].endswith("step 14")
    assert page.drawn("#layers")[0]["text"][0][-1] == 15
    assert MARKUP in page.texts("#layers .ytick")
    assert set(page.drawn("#ranks")[2]["y"]) == {1, None}
    assert page.drawn("#ranks div:has(> figure)")[0]["type"] == "heatmap"
    assert page.texts("#texts pre") == [MARKUP] and page.texts("#config td").count(MARKUP) == 2
    assert page.drawn("#keys") and f"train/{MARKUP}" in page.texts("#keys figcaption")
    page.all("#keys input")[0].send_keys("GRAD h*norm")
    assert page.texts("#keys figcaption") == ["train/grad/head/norm"]
    assert page.drawn("#keys")[0]["y"] == list(range(1, 16))
    assert (page.all("img, b"), page.errors()) == ([], [])


def test_runs_overlay_and_their_configs_show_what_differs(job, page):
    for name, rate in (("one", 0.1), ("<i>two", 0.2)):
        with gatherd.connect(dir=name, config={"seed": 0, "optimizer": {"lr": rate}}) as w:
            for step in range(3):
                w.log({"loss": rate * step if step < 2 else math.nan}, step)
    page.open(report("one", "<i>two"))
    assert [trace["y"][1] for trace in page.drawn("#headlines") if "name" in trace] == [0.1, 0.2]
    assert page.texts("#headlines .legendtext") == ["one", "<i>two"]
    assert (
        page.texts("#config .differs td") == ["optimizer.lr", "0.1", "0.2"] and page.errors() == []
    )


def test_each_lap_is_a_curve(job, page):
    with job.connect() as w:
        for epoch, step in np.ndindex(3, 2):
            w.log({"loss": epoch}, step)
    page.open(report(job.dir))
    curves = [(trace["name"], trace["x"], trace["y"]) for trace in page.drawn("#headlines")]
    assert curves == [(f"lap {lap}", [0, 1], [lap, lap]) for lap in range(3)]
    assert page.errors() == []


def test_a_long_curve_is_thinned_and_keeps_its_spike(job, page):
    job.write_rows(
        {"step": step, "metrics": {"x": 50 if step == 12_345 else step % 7}}
        for step in range(30_000)
    )
    page.open(report(job.dir))
    [curve] = page.drawn("#headlines")
    assert len(curve["x"]) <= 2000 and curve["y"][curve["x"].index(12_345)] == 50


@pytest.mark.parametrize("seed", range(50))
def test_thinning_keeps_the_ends_the_extremes_and_the_first_nan(seed):
    random = np.random.default_rng(seed)
    values, most = random.standard_cauchy(random.integers(2, 5000)), random.integers(8, 500)
    values[random.integers(1, len(values), seed % 3)] = np.nan
    kept = thinned(values, most)
    wanted = {
        0,
        len(values) - 1,
        np.nanargmin(values),
        np.nanargmax(values),
        np.isnan(values).argmax(),
    }
    assert len(kept) <= most and wanted <= set(kept)


def test_a_run_with_no_rows_still_has_its_verdict(job, page):
    assert (
        cli(
            "run",
            "--dir",
            job.dir,
            "--",
            sys.executable,
            "-c",
            "import gatherd; w = gatherd.connect(); 1 / 0",
        ).returncode
        == 1
    )
    result = cli("report", job.dir)
    assert result.returncode == 0 and "has no rows yet" in result.stderr
    page.open(Path("report.html"))
    assert "ZeroDivisionError" in page.texts(".cause")[0] and page.errors() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "is not a run directory"),
        (["run", "-o", "absent/x.html"], "cannot write"),
        (["run", "-o", "run/metrics.jsonl"], "a file of a run"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(job, arguments, message):
    job.write_rows([{"step": 0, "metrics": {"x": 1}}])
    result = cli("report", *arguments)
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
    assert not Path("report.html").exists() and len(job.rows()) == 1


def test_a_full_disk_keeps_the_old_report(job):
    job.write_rows([{"step": 0, "metrics": {"x": 1}}])
    host = Host(job, 0, disk="1m")
    host.run("bash", "-c", "echo the old one > /mnt/report.html")
    command = host.spawn(PROGRAM, "report", job.dir, "-o", "/mnt/report.html")
    assert command.wait() == 1
    assert 'cannot write "/mnt/report.html": No space left on device' in command.output
    assert host.run("bash", "-c", "ls -A /mnt; cat /mnt/*") == "report.html\nthe old one\n"
