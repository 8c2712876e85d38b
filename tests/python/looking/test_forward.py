"""Through the real clients: Weights & Biases offline, and MLflow on SQLite."""

import json
import math
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import gatherd
from harness import PROGRAM, cli, wait_for

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(400)]


@pytest.fixture(autouse=True)
def trackers_stay_here(monkeypatch, tmp_path, no_launcher):
    for name, value in {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": tmp_path,
        "WANDB_CONFIG_DIR": tmp_path,
        "WANDB_CACHE_DIR": tmp_path,
        "WANDB_DATA_DIR": tmp_path,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }.items():
        monkeypatch.setenv(name, str(value))


def wandb_records(kind):
    """Of each start of the forwarder in turn, by Weights & Biases' own reader."""
    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
        lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        yield from (one for one in map(json.loads, lines.splitlines()) if one["type"] == kind)


def mlflow_runs():
    import mlflow

    client = mlflow.MlflowClient()
    return client, client.search_runs(["0"])


def points(tracker, key):
    """In the order in which the tracker takes them to have come."""
    if tracker == "mlflow":
        client, [run] = mlflow_runs()
        history = client.get_metric_history(run.info.run_id, key)
        return [(one.step, one.value) for one in sorted(history, key=lambda one: one.timestamp)]
    rows = {}
    for record in wandb_records("history"):
        row = record["history"]["item"]
        assert rows.setdefault(row["_step"], row).get(key) == row.get(key)
    assert sorted(rows) == list(range(len(rows)))
    return [(row["global_step"], row[key]) for _, row in sorted(rows.items()) if key in row]


def forward(job, tracker, *flags):
    result = cli("forward", job.dir, "--to", tracker, *flags)
    assert result.returncode == 0, result.stderr
    return result


def log_steps(w, steps, value):
    for step in steps:
        w.log({"loss": value + step}, step, commit=True)
    w.flush()


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_a_resumed_and_rolled_back_run_arrives_as_its_current_curve(job, tracker):
    with job.connect(config={"lr": 0.1}) as w:
        log_steps(w, range(16), 100)
    with job.connect(config={"lr": 0.2, "model": {"layers": 2}}) as w:
        log_steps(w, range(10, 13), 200)
        log_steps(w, range(11, 13), 300)
        odd = {"a=b": math.nan, "h": gatherd.histogram([1.0, 2.0]), "sample": gatherd.text("<b>")}
        w.log(odd, 3, phase="val")
        w.close("a bad batch")
    forward(job, tracker)
    assert sorted(points(tracker, "train/loss")) == list(job.curve("loss").items())
    if tracker == "mlflow":
        client, [run] = mlflow_runs()
        assert (run.info.status, run.data.params) == ("FAILED", {"lr": "0.2", "model.layers": "2"})
        assert "attempt 1, raised: rank 0" in run.data.tags["gatherd.findings"]
        assert [math.isnan(value) for key, value in run.data.metrics.items() if "a_b" in key] == [
            True
        ]
        assert (
            Path(client.download_artifacts(run.info.run_id, "text/val/sample/3.txt")).read_text()
            == "<b>"
        )
    else:
        assert points(tracker, "val/sample") == [(3, "<b>")]
        assert "attempt 1, raised: rank 0" in str(list(wandb_records("summary")))
        assert "layers" in str(list(wandb_records("config")))


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_a_forwarder_that_is_killed_goes_on_with_no_gap_and_no_changed_value(job, tracker):
    def start():
        """Returns once it has opened its run in the tracker."""
        forwarder = job.spawn(PROGRAM, "forward", job.dir, "--to", tracker)
        wait_for(lambda: "forwarding" in forwarder.output)
        return forwarder

    with job.connect() as w:
        log_steps(w, range(600), 0)
        for number, ending in enumerate([signal.SIGTERM, signal.SIGKILL], 1):
            forwarder = start()
            log_steps(w, range(600 * number - 10, 600 * number + 600), 10_000 * number)
            forwarder.send_signal(ending)
            forwarder.wait()
        forwarder = start()
        log_steps(w, range(1800, 1900), 0)
    forwarder.succeed()
    assert dict(points(tracker, "train/loss")) == job.curve("loss")


def test_a_tracker_that_is_down_delays_only_the_forwarder(job, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{job.scratch}/mlflow.db?timeout=0.1")
    with job.connect() as w:
        log_steps(w, range(5), 0)
        forwarder = job.spawn(PROGRAM, "forward", job.dir, "--to", "mlflow")
        bookmark = job.dir / "forward-mlflow.json"
        wait_for(lambda: bookmark.exists() and json.loads(bookmark.read_text())["sent"] == 5)
        second = cli("forward", job.dir, "--to", "mlflow")
        assert second.returncode == 1 and "another forwarder" in second.stderr
        store = sqlite3.connect("mlflow.db", timeout=60)
        store.execute("begin exclusive")
        log_steps(w, range(5, 10), 0)
        wait_for(lambda: "is tried again" in forwarder.output)
    store.close()
    forwarder.succeed()
    assert points("mlflow", "train/loss") == [(step, step) for step in range(10)]

    rows = (job.dir / "metrics.jsonl").read_text().splitlines(keepends=True)
    (job.dir / "metrics.jsonl").write_text("".join(rows[1:]))
    assert "no longer those that were sent" in cli("forward", job.dir, "--to", "mlflow").stderr
    forward(job, "mlflow", "--fresh")
    assert len(mlflow_runs()[1]) == 2
