"""Event files, as TensorBoard's own loaders read them."""

import math
import os
import signal

import numpy as np
import pytest
from tensorboard import context
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.data import server_ingester
from tensorboard.util import grpc_util

import gatherd
from harness import wait_for


def python_curves(job, lap=""):
    events = EventAccumulator(str(job.dir / "tensorboard" / lap), {"scalars": 0}).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


@pytest.fixture(params=["python", "rust"])
def expect_curves(request, job):
    """The second is the server that the `tensorboard` command uses by default."""

    def in_python(expected):
        assert python_curves(job) == expected

    def in_rust(expected):
        port_file = job.scratch / "port"
        program = server_ingester.get_server_binary().path
        job.spawn(
            program,
            "--logdir",
            job.dir,
            "--host",
            "127.0.0.1",
            "--port",
            0,
            "--port-file",
            port_file,
            "--checksum",
        )
        port = wait_for(lambda: port_file.exists() and port_file.read_text().strip())
        server = server_ingester.ExistingServerDataIngester(
            f"localhost:{port}", channel_creds_type=grpc_util.ChannelCredsType.LOCAL
        ).data_provider

        def curves():
            runs = server.read_scalars(
                context.RequestContext(), experiment_id="", plugin_name="scalars", downsample=1000
            )
            return {
                tag: [(point.step, point.value) for point in points]
                for tag, points in runs.get("tensorboard", {}).items()
            }

        assert wait_for(curves) == expected

    return in_python if request.param == "python" else in_rust


def test_scalars_keep_their_names_and_others_are_left_out(job):
    name = 'é 漢/"a".b' + "x" * 200
    with job.connect() as w:
        for step in (0, 2**40):
            w.log(
                {
                    name: 0.5,
                    "n": gatherd.sum(3),
                    "ok": gatherd.min(True),
                    "none": None,
                    "grid": gatherd.sum(np.ones(2), elementwise=True),
                },
                step=step,
            )
        w.reduce({"nan": math.nan}, step=1, phase="val", group=w.group([0], "heads"))
    curves = python_curves(job)
    assert math.isnan(curves.pop("val/heads/nan")[0][1])
    assert curves == {
        f"train/{key}": [(0, value), (2**40, value)]
        for key, value in {name: 0.5, "n": 3, "ok": 1}.items()
    }


@pytest.mark.parametrize("resumed_at", [3, 5])
def test_a_resume_replaces_the_points_from_its_first_step_on(job, expect_curves, resumed_at):
    for steps, value in ((range(1, 6), 9), (range(resumed_at, 8), 5)):
        with job.connect() as w:
            w.reduce({"x": value}, step=int(value == 5), phase="val")
            for step in steps:
                w.log({"x": value}, step=step)
    expect_curves(
        {
            "train/x": [(step, 9 if step < resumed_at else 5) for step in range(1, 8)],
            "val/x": [(0, 9), (1, 5)],
        }
    )


def test_a_restarted_chief_erases_no_point(job, expect_curves):
    with job.connect() as w:
        for step in range(6):
            w.log({"x": step}, step=step, commit=True)
            if step == 3:
                wait_for(lambda: len(job.rows()) == 4)
                os.kill(job.chief_file()["pid"], signal.SIGKILL)
    expect_curves({"train/x": [(step, step) for step in range(6)]})


def test_rewinds_amendments_and_steps_out_of_order_look_as_in_export(job, expect_curves):
    job.start_chief("--patience", 0.1, "--exit-when-done")
    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for w in (a, b):
            for step, loss in [*((step, 99) for step in range(10)), (5, 1), (6, 1)]:
                w.log({"loss": loss + 2 * w.rank, "lr": step}, step=step, commit=True)
            for step in (200, 100):
                w.log({"acc": step}, step=step, commit=True)
            wait_for(lambda: any(row["step"] == 100 for row in job.rows()))
        with gatherd.guest(dir=job.dir) as guest:
            for step in (4, 1, 3, 1):
                guest.log({"reward": gatherd.sum(1)}, step=step)
                guest.flush()
    wait_for(lambda: "stopped" in job.chief_log())
    curves = {key: job.curve(key) for key in ("loss", "lr", "acc", "reward")}
    assert curves["loss"] == {step: 100 if step < 5 else 2 for step in range(7)}
    assert (curves["acc"], curves["reward"]) == ({100: 100, 200: 200}, {1: 2, 3: 1, 4: 1})
    expect_curves({f"train/{key}": list(curve.items()) for key, curve in curves.items()})


def test_each_lap_is_a_run_and_a_stray_step_of_a_later_chief_erases_nothing(job):
    def attempt(calls):
        with job.connect() as w:
            for step, value in calls:
                w.log({"x": value, "note": gatherd.text(f"{value}")}, step=step, commit=True)
                w.flush()
        wait_for(lambda: not job.chief_file())

    attempt((step, epoch) for epoch in range(3) for step in range(1, 6))
    attempt([(6, 2), (2, 7)])
    attempt([(0, 8)])
    for lap, name in enumerate(["", "lap-1"]):
        assert python_curves(job, name) == {"train/x": [(step, lap) for step in range(1, 6)]}
    assert python_curves(job, "lap-2") == {"train/x": list(enumerate([8, 2, 7, 2, 2, 2, 2]))}


def test_it_can_be_turned_off_and_its_failure_costs_no_row(job):
    chief = job.start_chief("--no-tensorboard")
    job.run_threads(1, lambda w: w.log({"x": 1}, step=0))
    chief.terminate()
    chief.succeed()
    assert not (job.dir / "tensorboard").exists()
    (job.dir / "tensorboard").touch()
    job.run_threads(1, lambda w: w.log({"x": 1}, step=1))
    assert len(job.rows()) == 2 and "TensorBoard may lack points" in job.chief_log()
