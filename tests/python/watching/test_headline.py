import itertools
import json
import math
import re

import numpy as np

import gatherd
from harness import cli, on_terminal, wait_for, without_colour


def test_headline_keys_get_each_ranks_extremes_in_log_and_reduce(job):
    losses = [[4.0, 6.0], [1.0], [9.0, 9.0, 9.0], [math.nan]]

    def body(w):
        metrics = {"lr": 0.1, "val_loss": np.array(losses[w.rank])}
        metrics["grad_norm"] = gatherd.norm(np.array([3.0, 4.0]) * w.rank)
        w.log(metrics, step=0)
        w.reduce(metrics, step=0, phase="val")

    job.run_threads(4, body)
    expected = {
        "val_loss": {"min": 1, "min_rank": 1, "max": 9, "max_rank": 2},
        "grad_norm": {"min": 0, "min_rank": 0, "max": 15, "max_rank": 3},
    }
    assert [row["extremes"] for row in gatherd.read(job.dir)] == [expected] * 2
    assert job.rows()[0]["nonfinite"] == {"val_loss": [3]}
    lines = cli("export", "--format", "jsonl", "--keys", "grad*", job.dir).stdout.splitlines()
    assert json.loads(lines[0])["extremes"] == {"grad_norm": expected["grad_norm"]}


def test_the_setting_chooses_the_keys_that_come_first(job):
    job.start_chief("--headline", "reward*")
    metrics = {f"layer{index}": 1 for index in range(30)} | {"loss": 1, "reward": 2}
    job.run_threads(1, lambda w: w.log(metrics, step=0))
    assert list(job.rows()[0]["extremes"]) == ["reward"]
    assert "step 0  reward=2  layer0=1" in cli("tail", "--no-follow", job.dir).stdout
    assert "reward" in on_terminal("tail", "--no-follow", job.dir)


def test_long_keys_get_labels_that_differ(job):
    parts = itertools.product(
        range(25),
        ("self_attention.query", "self_attention.key", "feed_forward"),
        ("norm", "mean", "std", "absmax"),
    )
    metrics = {
        f"gradient/transformer.encoder.layers.{i}.{part}.weight/{s}": 1 for i, part, s in parts
    }
    job.run_threads(1, lambda w: w.log(metrics | {"loss": 2}, step=0))
    wait_for(lambda: not job.chief_file())
    row = without_colour(on_terminal("tail", "--no-follow", job.dir, columns=120))
    row = re.findall(r"train +0 +loss 2 (.*)", row)[0]
    labels = re.findall(r"(\S+) 1", row)
    assert len(set(labels)) == len(labels) >= 2 and labels[0].endswith("/norm")
    labels = re.findall(
        r"^(t\S*/\S+) +[12] ",
        on_terminal("status", "--watch", job.dir).partition("\x1b[J")[0].replace("\x1b[2K", ""),
        re.MULTILINE,
    )
    assert len(set(labels)) == len(labels) > 8 and labels[0] == "train/loss"
