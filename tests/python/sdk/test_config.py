import argparse
import dataclasses
import enum
import math
import resource
import signal
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

import gatherd
from harness import error_of, wait_for


@dataclasses.dataclass
class Optimizer:
    lr: float = 0.1
    betas: tuple = (0.9, 0.99)


class Precision(enum.Enum):
    half = 16


class Unprintable:
    def __str__(self):
        raise RuntimeError


def test_what_is_not_json_becomes_its_text(job):
    loop = []
    loop.append(loop)
    deep = None
    for _ in range(100):
        deep = [deep]
    config = argparse.Namespace(
        optimizer=Optimizer(),
        data=Path("/data"),
        precision=Precision.half,
        layers=np.int64(3),
        clip=math.inf,
        big=2**70,
        names={1: "\ud800"},
        loop=loop,
        odd=Unprintable(),
        on=True,
        deep=deep,
    )
    job.connect(config=config).close()
    recorded = job.attempts()[0]["config"]
    assert str(recorded.pop("deep")).count("[") == 100
    assert recorded == {
        "optimizer": {"lr": 0.1, "betas": [0.9, 0.99]},
        "data": "/data",
        "precision": "Precision.half",
        "layers": 3,
        "clip": "Infinity",
        "big": str(2**70),
        "names": {"1": "\\ud800"},
        "loop": ["[[...]]"],
        "odd": "<Unprintable>",
        "on": True,
    }
    assert "a mapping, a dataclass" in str(error_of(job.connect, config=[1]))
    # A later chief reads it, and keeps it.
    job.connect(config=Optimizer(lr=1)).close()
    assert [len(attempt["config"]) for attempt in job.attempts()] == [11, 2]


def test_the_lowest_ranks_is_kept_and_added_to(job):
    job.start_chief()
    with job.connect(2, 3, config={"rank": 2, "own": 1}) as last:
        wait_for(lambda: job.attempts() and job.attempts()[0].get("config"))
        with job.connect(1, 3, config={"rank": 1, "lr": 1}) as middle, job.connect(0, 3):
            middle.add_config({"lr": 2}, parameters=5)
        last.add_config(rank="late")
    assert job.attempts()[0]["config"] == {"rank": 1, "lr": 2, "parameters": 5}


def test_it_reaches_a_chief_that_was_restarted(job):
    chief = job.start_chief()
    with job.connect(config={"a": 1}) as w:
        chief.send_signal(signal.SIGKILL)
        chief.wait()
        w.add_config(b=2)
        job.start_chief()
        wait_for(
            lambda: [attempt.get("config") for attempt in job.attempts()] == [{"a": 1, "b": 2}]
        )


def test_values_beyond_the_limit_are_left_out_with_a_warning(job, capfd):
    job.connect(config={"vocabulary": "x" * 2**20, "lr": 1}).close()
    assert job.attempts()[0]["config"] == {"lr": 1}
    assert 'at most 512 KiB, so 1 key is left out, first "vocabulary"' in capfd.readouterr().err
    with job.connect(strict=True) as w:
        assert isinstance(error_of(w.add_config, vocabulary="x" * 2**20), gatherd.TooLarge)


def test_only_the_value_that_omegaconf_cannot_give_is_kept_as_written(job):
    section = {"path": "???", "lr": "${lr}", "sizes": [1, "${absent}", "???"], "loop": "${.loop}"}
    config = {"lr": 0.1, "name": "???", "home": "${oc.env:NO_SUCH_NAME}", "data": section}
    job.connect(config=OmegaConf.create(config)).close()
    assert job.attempts()[0]["config"] == config | {"data": section | {"lr": 0.1}}


def test_a_value_that_is_left_out_is_never_copied(job):
    def body(w):
        numbers = list(range(5_000_000))
        huge = {"ids": numbers, "data": {"ids": numbers}, "raw": b"\xff" * 50_000_000}
        huge |= dict.fromkeys(map(str, range(8)), numbers[:200_000])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        w.add_config(ids="replaced below", lr=1)
        w.add_config(huge)
        return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024

    rank = job.start(0, 1, body)
    assert rank.result() < 50 and 'so 11 keys are left out, first "ids"' in rank.output
    assert job.attempts()[0]["config"] == {"lr": 1}
