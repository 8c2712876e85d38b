"""Through the real clients, to MLflow's server and to a stand-in for that of Weights & Biases."""

import dataclasses
import json
import math
import signal
from pathlib import Path

import pytest

import gatherd
from gatherd._config import as_dict
from harness import PROGRAM, cli, wait_for
from trackers import NO_TELEMETRY, Mlflow, Wandb, mlflow_server

pytestmark = pytest.mark.timeout(400)

LONG_AGO = 1_600_000_000
R = "[redacted]"


@pytest.fixture(scope="module")
def mlflow_port(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as port:
        yield port


@pytest.fixture
def mlflow(mlflow_port, monkeypatch):
    with Mlflow(mlflow_port) as server:
        for name, value in (NO_TELEMETRY | server.variables).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    folders = {f"WANDB_{kind}DIR": str(tmp_path) for kind in ("", "CONFIG_", "CACHE_", "DATA_")}
    with Wandb() as server:
        for name, value in (NO_TELEMETRY | folders | server.variables).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=["wandb", "mlflow"])
def tracker(request):
    return request.getfixturevalue(request.param)


def forward(dir, tracker, *flags):
    result = cli("forward", dir, "--to", tracker.name, *flags)
    assert result.returncode == 0, result.stderr


def start_forwarder(job, tracker):
    """Returns once it has opened its run in the tracker."""
    forwarder = job.spawn(PROGRAM, "forward", job.dir, "--to", tracker.name)
    wait_for(lambda: "forwarding" in forwarder.output or forwarder.poll() is not None)
    assert forwarder.poll() is None, forwarder.output
    return forwarder


def await_point(tracker, key, step, value):
    wait_for(lambda: any((step, value) in run.points(key) for run in tracker.runs()), key)


def log_steps(w, steps, value):
    for step in steps:
        w.log({"loss": value + step}, step, commit=True)
    w.flush()


def test_a_trainers_old_run_arrives_with_its_name_and_times_and_no_credential(job, tracker):
    job.dir = job.scratch / "bert-small" / "gatherd"
    with job.connect(config={"lr": 0.1}) as w:
        log_steps(w, range(16), 100)
    config = {"lr": 0.2, "model": {"layers": 2}, "..up": 1, "hub_token": "any", "db": "DB"}
    with job.connect(config=config) as w:
        log_steps(w, range(10, 13), 200)
        log_steps(w, range(11, 13), 300)
        odd = {"a=b": math.nan, "h": gatherd.histogram([1.0, 2.0]), "sample": gatherd.text("<b>")}
        w.log(odd | {"request": gatherd.text("TEXT")}, 3, phase="val")
        w.close("a bad batch: ERROR")
    wait_for(lambda: not job.chief_file())

    # As a release that redacted nothing has written it, long ago.
    run = json.loads((job.dir / "run.json").read_text())
    for number, attempt in enumerate(run["attempts"]):
        attempt |= {"started": LONG_AGO + 10 * number, "ended": LONG_AGO + 100 * (1 + number)}
    run["attempts"][0]["lost_rows"] = 3
    rows = [row | {"time": LONG_AGO + 20 + row["step"]} for row in job.rows()]
    for name, text in {
        "run.json": json.dumps(run),
        "metrics.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
    }.items():
        text = text.replace(R, "leaked-1").replace("ERROR", "the hub has refused leaked-1")
        text = text.replace("DB", "mysql://svc:leaked-2@db").replace("TEXT", "api_key=leaked-3")
        (job.dir / name).write_text(text)

    forward(job.dir.parent, tracker)
    [run] = tracker.runs()
    assert (run.name, run.outcome, run.replaces) == ("bert-small", "failed", None)
    curve = [(step, value, LONG_AGO + 20 + step) for step, value in job.curve("loss").items()]
    assert run.curves["train/loss"] == curve
    assert "attempt 1, raised: rank 0" in run.findings and "refused [redacted]" in run.findings
    assert "attempt 0, rows lost: 3" in run.findings
    assert b"api_key=[redacted]" in (sent := b"".join(tracker.received)) and b"leaked" not in sent
    config |= {"hub_token": "[redacted]", "db": "mysql://svc:[redacted]@db"}
    if tracker.name == "wandb":
        assert run.config == config and run.points("val/sample") == [(3, "<b>")]
        return
    assert {key.partition("-")[0]: value for key, value in run.config.items()} == {
        "lr": "0.2",
        "model.layers": "2",
        "_up": "1",
        "hub_token": config["hub_token"],
        "db": config["db"],
    }
    [info] = (run["info"] for run in tracker.raw_runs())
    times = [info["start_time"] / 1000, info["end_time"] / 1000]
    assert (info["status"], times) == ("FAILED", [LONG_AGO, LONG_AGO + 200])
    [[(_, odd_value, _)]] = (curve for key, curve in run.curves.items() if "a_b" in key)
    assert math.isnan(odd_value)
    text = f"/get-artifact?run_id={run.place}&path=text/val/sample/3.txt"
    assert tracker.request("GET", text) == (200, b"<b>")


def test_the_machines_figures_go_along_with_the_next_row(job, tracker):
    job.write_rows(
        {"step": step, "time": LONG_AGO + step, "metrics": {"x": 1}} for step in range(3)
    )
    rounds = [{"time": LONG_AGO + 0.5, "rank": rank, "cpu": 2 + rank} for rank in range(2)]
    (job.dir / "system.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rounds))
    forward(job.dir, tracker)
    [run] = tracker.runs()
    assert [run.points(f"system/ranks/cpu/{end}") for end in ("min", "max")] == [[(1, 2)], [(1, 3)]]


def test_one_right_curve_outlasts_a_kill_a_guest_and_rollbacks(job, tracker):
    with job.connect() as w:
        log_steps(w, range(300), 0)
        forwarder = start_forwarder(job, tracker)
        await_point(tracker, "train/loss", 299, 299)
        forwarder.send_signal(signal.SIGKILL)
        forwarder.wait()
        log_steps(w, range(300, 600), 0)
        forwarder = start_forwarder(job, tracker)

        # This amends a row, and changes none of its values.
        with gatherd.guest(dir=job.dir, name="scorer") as guest:
            guest.log({"score": 7}, 100, commit=True)
        await_point(tracker, "train/score", 100, 7)
        [first] = tracker.runs()
        assert first.points("train/loss") == [(step, step) for step in range(600)]

        # The first rollback repeats its values, and only shortens the curve.
        for number, (step, value) in enumerate([(590, 0), (580, 1000), (570, 2000)], 2):
            log_steps(w, [step, step + 1], value)
            wait_for(lambda number=number: forwarder.output.count("forwarding") == number)
        # The next run must wait, and meanwhile no step gets a second value.
        log_steps(w, range(560, 575), 3000)
        await_point(tracker, "train/loss", 574, 3574)
        log_steps(w, range(3), 4000)
    forwarder.succeed()
    assert forwarder.output.count("Tried to log") <= 1

    runs = {run.replaces: run for run in tracker.runs()}
    chain = [runs[None]]
    while chain[-1].place in runs:
        chain.append(runs[chain[-1].place])
    assert [(run.name, run.outcome) for run in chain] == [
        *[("run (replaced)", "replaced")] * 4,
        ("run", "completed"),
    ]
    for run in chain:
        assert len(dict(run.points("train/loss"))) == len(run.points("train/loss"))
    assert chain[-1].points("train/loss") == [
        (step, step + 3000 * (step >= 560)) for step in range(575)
    ]
    assert chain[-1].points("train/lap-1/loss") == [(step, 4000 + step) for step in range(3)]
    assert chain[-1].points("train/score") == [(100, 7)]


def test_the_frameworks_own_configs_arrive_whole_but_for_their_credentials(job, mlflow, wandb):
    import lightning
    import transformers
    from omegaconf import OmegaConf

    class Module(lightning.LightningModule):
        def __init__(self, api_key, max_tokens=64, pad_token="<pad>"):
            super().__init__()
            self.save_hyperparameters()

    arguments = transformers.TrainingArguments("out", hub_token="leaked-1", use_cpu=True)
    model = transformers.BertConfig().to_dict()
    hydra = OmegaConf.create(
        {
            "s3": {"secret_access_key": "leaked-2", "bucket": "???", "region": "eu-west-1"},
            "db": "postgresql://svc:leaked-3@db/x",
            "header": "signed by ${s3.secret_access_key}",
        }
    )
    with job.connect(config=arguments) as w:
        w.add_config(model=model, hparams=Module("leaked-4").hparams, hydra=hydra)
        w.add_config(text=repr(dataclasses.replace(arguments, hub_token="leaked-5")))
        w.log({"loss": 1}, 0)
    wait_for(lambda: not job.chief_file())
    assert cli("report", job.dir, "-o", job.dir / "report.html").returncode == 0
    for tracker in (mlflow, wandb):
        forward(job.dir, tracker)
    files = [path.read_bytes() for path in job.scratch.rglob("*") if path.is_file()]
    assert b"leaked-" not in b"".join(files + mlflow.received + wandb.received)

    config = job.attempts()[0]["config"]
    assert wandb.runs()[0].config == config
    assert mlflow.runs()[0].config.items() >= {"hub_token": R, "hparams.max_tokens": "64"}.items()
    assert config.pop("hparams") == {"api_key": R, "max_tokens": 64, "pad_token": "<pad>"}
    assert config.pop("hydra") == {
        "s3": {"secret_access_key": R, "bucket": "???", "region": "eu-west-1"},
        "db": f"postgresql://svc:{R}@db/x",
        "header": f"signed by {R}",
    }
    assert config.pop("text") == repr(arguments).replace("<HUB_TOKEN>", R)
    assert config.pop("model") == json.loads(json.dumps(model))
    assert config == as_dict(arguments) | {"hub_token": R}


def test_a_server_that_answers_503_delays_only_the_forwarder(job, mlflow):
    with job.connect(config={"lr": 1}) as w:
        log_steps(w, range(5), 0)
        forwarder = start_forwarder(job, mlflow)
        wait_for(lambda: mlflow.runs()[0].config)
        w.add_config(lr=2)
        for step, mlflow.failing in enumerate(["log-batch", "artifacts"], 5):
            warnings = forwarder.output.count("is tried again")
            w.log({"loss": step, "sample": gatherd.text(f"text {step}")}, step, commit=True)
            wait_for(lambda before=warnings: forwarder.output.count("is tried again") > before)
            mlflow.failing = None
            bookmark = job.dir / "forward-mlflow.json"
            wait_for(lambda step=step, path=bookmark: json.loads(path.read_text())["sent"] > step)
        second = cli("forward", job.dir, "--to", "mlflow")
        assert second.returncode == 1 and "another forwarder" in second.stderr
        wait_for(lambda: {"key": "config.lr", "value": "2"} in mlflow.raw_runs()[0]["data"]["tags"])
        w.add_config(lr=1)
    forwarder.succeed()
    assert {"key": "config.lr", "value": "1"} in mlflow.raw_runs()[0]["data"]["tags"]
    assert "503" in forwarder.output
    assert mlflow.runs()[0].points("train/loss") == [(step, step) for step in range(7)]

    rows = (job.dir / "metrics.jsonl").read_text().splitlines(keepends=True)
    (job.dir / "metrics.jsonl").write_text("".join(rows[1:]))
    assert "no longer those that were sent" in cli("forward", job.dir, "--to", "mlflow").stderr
    forward(job.dir, mlflow, "--fresh")
    assert len(mlflow.runs()) == 2


def test_with_no_server_wandb_keeps_the_run_in_a_folder(job, wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with job.connect() as w:
        w.log({"sample": gatherd.text("kept offline")}, 0)
    forward(job.dir, wandb)
    [path] = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"kept offline" in path.read_bytes() and not wandb.buckets
