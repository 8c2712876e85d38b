"""The page, as `gatherd view` serves it and as `gatherd report` freezes it."""

import http.client
import json
import math
import os
import re
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np
import pytest

import gatherd
from browser import chromium
from gatherd._view.thinning import joined, thinned
from harness import PROGRAM, cli, wait_for
from hosts import Host

MARKUP = "</script><img src=x onerror='document.title=1'><b>&amp; $frozen %{x}"
LOSS = ".headlines .plot"


@pytest.fixture(scope="module")
def page():
    with chromium() as opened:
        yield opened


def served(job, *arguments):
    server = job.spawn(PROGRAM, "view", *arguments)
    return wait_for(lambda: re.search(r"http://\S+(?=\n)", server.output), "the URL")[0]


@pytest.fixture(params=["view", "report"])
def look_at(request, job, page):
    def open_page(*dirs):
        if request.param == "view":
            return page.open(served(job, *dirs))
        result = cli("report", *dirs, "-o", "report.html")
        assert (result.returncode, result.stderr) == (0, "")
        page.open(Path("report.html"))

    return open_page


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


def test_a_troubled_run_is_drawn_with_its_verdict_and_its_markup_as_text(job, page, look_at):
    troubled_run(job)
    incident = json.dumps({"stacks": [{"ranks": [1], "stack": MARKUP}]})
    (job.dir / "incidents" / f"{'9' * 13}-attempt-1.json").write_text(incident)
    look_at(job.dir)
    [cause], finding = page.shown(".cause"), job.status()["findings"][0]
    assert finding["text"][1:] in cause and MARKUP in cause
    assert page.texts(".advice") == [f"What to do: {finding['advice']}"]
    assert page.shown(".stack[open] pre") == [MARKUP]
    assert page.shown("#attempts td:nth-child(4)") == ["0 to 11", "10 to 14"]
    assert page.texts("#attempts td:nth-child(5)")[0].startswith("5 steps")

    page.shown(f"{LOSS} .band")
    page.shown(f"{LOSS} .mark")
    tip = ["step 14", "0.56667  ", "greatest 1.0667, on rank 1", "least 0.066667, on rank 0"]
    assert page.tip_at(LOSS, 1) == [*tip, finding["text"]]
    assert {*page.texts(f"{LOSS} .mark text")} == {"attempt 1", "raised: rank 1", "rewind"}
    page.tip_at(LOSS, 0)
    assert page.texts("output")[0] == "1.5" and len(page.all(".cursor path")) > 1

    page.scroll_to("#arrays")
    page.shown("#arrays .curve")
    assert page.shown("#texts pre") == [MARKUP] and page.shown("#config td").count(MARKUP) == 2
    page.scroll_to("#layers")
    assert page.shown("#layers .rows div") == ["head", MARKUP]
    assert wait_for(lambda: page.tip_at("#layers canvas", 1, 0.1)) == ["head, step 14", "15"]
    page.scroll_to("#ranks")
    assert wait_for(lambda: page.tip_at("#ranks canvas", 0, 0.9))[0].startswith("rank 1")
    assert page.each("#ranks .track i", "e.className") == ["sound"] * 2 + ["blamed"] * 2
    assert f"train/{MARKUP}" in page.texts("#curves figcaption span")
    page.all("#filter")[0].send_keys("GRAD h*norm")
    wait_for(lambda: page.texts("#curves figcaption") == ["train/grad/head/norm15"])
    assert (page.all("img, main b:not(.advice b)"), page.errors()) == ([], [])


def test_it_follows_a_live_job_into_its_failure(job, page):
    def body(w):
        for step, gate in enumerate(["one", "two"]):
            w.log({"loss": 10.0 + step}, step, commit=True)
            wait_for(Path(gate).exists)
        if w.rank == 1:
            raise OSError(MARKUP)
        w.barrier()

    page.open(served(job))
    assert "no run here yet" in page.shown("main .note")[0]
    for rank in range(2):
        job.start(rank, 2, body)
    for loss, gate in (("10", "one"), ("11", "two")):
        wait_for(lambda loss=loss: page.texts("output") == [loss])
        wait_for(lambda: page.texts(".badge") == ["running"])
        Path(gate).touch()
    assert f"OSError: {MARKUP}" in page.shown(".cause")[0]
    wait_for(lambda: page.texts(".stack summary"), "a stack")
    wait_for(lambda: page.texts(".badge") == ["failed"])
    assert (page.all("img"), page.errors()) == ([], [])
    job.processes[0].send_signal(signal.SIGINT)
    assert "does not answer" in page.shown("#link.lost")[0] and page.texts("output") == ["11"]
    assert job.processes[0].wait() == 130 and "Traceback" not in job.processes[0].output


def test_several_runs_open_on_a_table_that_sorts_and_has_the_config_that_differs(page, look_at):
    for name, rate in (("one", 0.2), ("<i>two", 1e-05), ("three", 0.1)):
        with gatherd.connect(dir=f"sweep/{name}", config={"seed": 0, "sgd": {"lr": rate}}) as w:
            for step in range(3):
                w.log({"loss": math.nan if step == 2 and rate == 0.1 else rate * step}, step)
    look_at("sweep")
    wait_for(lambda: len(page.all(f"{LOSS} .curve")) == 3)
    assert page.texts("#runs th")[:4] == ["Run", "State", "train/loss", "sgd.lr"]
    assert len(page.shown(f"{LOSS} .not-finite")) == 1
    for names in (["<i>two", "one", "three"], ["one", "<i>two", "three"]):
        page.click("#runs th button", 2)
        wait_for(lambda names=names: page.texts("#runs a") == [f"sweep/{name}" for name in names])
    assert page.texts("#runs td:nth-child(3)") == ["0.4", "2e-5", "NaN"]
    page.click("#runs td input")
    wait_for(lambda: len(page.all(f"{LOSS} .curve")) == 2)
    assert page.tip_at(LOSS, 0.5) == ["step 1", "0.1  sweep/three", "1e-5  sweep/<i>two"]
    page.click("#runs a", 1)
    assert page.shown("#verdict h1") == ["sweep/<i>two"] and page.errors() == []


def test_each_lap_is_a_curve(job, page, look_at):
    with job.connect() as w:
        for epoch, step in np.ndindex(3, 2):
            w.log({"loss": epoch}, step)
    look_at(job.dir)
    page.shown(f"{LOSS} .curve")
    assert page.tip_at(LOSS, 0) == ["step 0", "2  lap 2", "1  lap 1", "0  lap 0"]


def test_a_finding_is_marked_on_the_charts_of_its_phase(job, page, look_at):
    w = job.connect()
    w.log({"loss": 1.0}, 900, phase="eval")
    for step in range(5):
        w.log({"loss": math.nan if step == 2 else 1.0}, step)
    w.close("it broke")
    wait_for(lambda: not job.chief_file())
    look_at(job.dir)
    wait_for(lambda: len(page.all(".headlines svg .curve")) == 2)
    page.shown(".mark text")
    marks = dict(
        page.each(
            ".chart",
            "[e.querySelector('figcaption span').textContent,"
            " [...e.querySelectorAll('.mark text')].map((mark) => mark.textContent).sort()]",
        )
    )
    assert marks == {"eval/loss": [], "train/loss": ["nonfinite: rank 0", "raised: rank 0"]}


@pytest.fixture
def long_run(job):
    job.write_rows(
        {
            "time": 9.0 + s,
            "step": s,
            "metrics": {"x": 50 if s == 12_345 else s % 7, "tokens": 2 * s},
        }
        for s in range(30_000)
    )
    return job.dir


def test_a_long_curve_keeps_its_spike_against_steps_time_and_another_key(long_run, page, look_at):
    look_at(long_run)
    for axis, place in (
        ("step", "step 12,345"),
        ("time", "after 3.4 h"),
        ("train/tokens", "24,690"),
    ):
        page.click(f'#axis option[value="{axis}"]')
        page.shown(f'{LOSS} svg[aria-label$="against {axis}"]')
        path = page.each(f"{LOSS} .curve", "e.getAttribute('d')")[0]
        points = [tuple(map(float, point)) for point in re.findall(r"([\d.]+),([\d.]+)", path)]
        peak = min(points, key=lambda point: point[1])[0] / page.all(LOSS)[0].size["width"]
        tip = page.tip_at(LOSS, peak, 0.1)
        assert len(points) <= 2000 and place in tip[0] and tip[1] == "50  "
    assert page.errors() == []


def test_it_zooms_down_to_single_steps_and_the_url_holds_the_view(job, long_run, page):
    page.open(served(job, long_run))
    page.shown(f"{LOSS} .curve")
    for _ in range(3):
        before = page.texts(f"{LOSS} text")
        page.drag(LOSS, 0.5, 0.58)
        wait_for(lambda before=before: page.texts(f"{LOSS} text") != before)
    page.click("#log")
    page.shown(f"{LOSS} .dots")
    step, value = page.tip_at(LOSS, 0.5)
    assert int(value) == int(step[5:].replace(",", "")) % 7
    page.open(page.window.current_url)
    page.shown(f"{LOSS} .dots")
    assert page.tip_at(LOSS, 0.5) == [step, value] and page.all("#log")[0].is_selected()
    page.all("#smoothing")[0].send_keys("\ue014")
    assert page.shown(f"{LOSS} .raw") and page.errors() == []


def test_only_charts_in_sight_are_drawn_and_nothing_is_wider_than_a_phone(job, page):
    job.write_rows([{"step": 0, "metrics": {f"{'long' * 30}{n % 9}/{n}": 1.0 for n in range(900)}}])
    page.window.set_window_size(500, 800)
    try:
        page.open(served(job, job.dir))
        page.shown(".plot svg")
        assert len(page.all(".chart")) > 100 and len(page.all(".plot > svg")) < 8
        page.scroll_to(".groups details:last-child .chart")
        page.shown(".groups details:last-child .plot svg")
        script = "return document.body.scrollWidth - document.documentElement.clientWidth"
        assert page.window.execute_script(script) == 0
    finally:
        page.window.set_window_size(1280, 900)


@pytest.mark.parametrize("seed", range(50))
def test_thinning_in_pieces_keeps_the_ends_the_extremes_the_first_nan_and_the_mean(seed):
    random = np.random.default_rng(seed)
    values, most = random.standard_cauchy(random.integers(9, 5000)), random.integers(8, 500)
    values[random.integers(1, len(values), seed % 3)] = np.nan
    steps = np.cumsum(random.integers(1, 9, len(values)))
    parts = np.array_split(np.arange(len(values)), 1 + seed % 4)
    pieces = [thinned({"step": steps[part], "y": values[part]}, most) for part in parts]
    kept = thinned(joined(pieces[::-1]), most)
    wanted = [0, -1, np.nanargmin(values), np.nanargmax(values), np.isnan(values).argmax()]
    assert len(kept["y"]) <= most and {*steps[wanted]} <= {*kept["step"]}
    if "mean" in kept and seed % 3 == 0:
        assert np.average(kept["mean"], weights=kept["weight"]) == pytest.approx(values.mean())


def test_the_server_gives_nothing_without_its_token_and_nothing_outside_its_runs(job):
    job.write_rows([{"step": 0, "metrics": {"secret": 1}}])
    Path("given/own").mkdir(parents=True)
    Path("given/own/metrics.jsonl").touch()
    Path("given/linked").symlink_to(job.dir)
    Path("given/half").mkdir()
    Path("given/half/metrics.jsonl").symlink_to(job.dir / "metrics.jsonl")
    url = urlsplit(served(job, "given"))

    def get(path, query=None, token=url.query, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", url.port)
        connection.request(method, f"{path}?{token}&query={quote(json.dumps(query))}")
        with connection.getresponse() as response:
            assert not response.getheader("Set-Cookie")
            assert not response.getheader("Access-Control-Allow-Origin")
            return response.status, response.read()

    for path in ("/", "/api/runs", "/absent"):
        for token in ("", "token=", "token=%C3%A9", url.query[:-1]):
            assert get(path, {"since": 0}, token)[0] == 401
    runs = json.loads(get("/api/runs", {"since": 0})[1])["changed"]
    assert [run["name"] for run in runs.values()] == ["given/own"]
    for query in (None, [], {"runs": ["../run"]}, {"runs": [1]}, {"runs": [0], "name": "x"}):
        assert get("/api/text", query)[0] == 400
    assert get("/../run/metrics.jsonl")[0] == 404 and get("/api/runs", method="POST")[0] == 405
    listening = Path("/proc/net/tcp").read_text()
    assert f"0100007F:{url.port:04X} 00000000:0000 0A" in listening
    assert job.processes[0].output == f"{url.geturl()}\n" and os.listdir(job.dir) == [
        "metrics.jsonl"
    ]


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("view", "--port", port := taken.getsockname()[1])
    assert result.returncode == 1 and f"port {port} is in use" in result.stderr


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
    assert "ZeroDivisionError" in page.shown(".cause")[0] and page.errors() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "is not a directory"),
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
    host = Host(job, 0, disk="16k")
    host.run("bash", "-c", "echo the old one > /mnt/report.html")
    command = host.spawn(PROGRAM, "report", job.dir, "-o", "/mnt/report.html")
    assert command.wait() == 1
    assert 'cannot write "/mnt/report.html": No space left on device' in command.output
    assert host.run("bash", "-c", "ls -A /mnt; cat /mnt/*") == "report.html\nthe old one\n"
