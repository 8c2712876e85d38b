"""The rows of unedited PyTorch jobs, against what scenarios.py says is true."""

import collections
import fcntl
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gatherd
from harness import PATIENT, PROGRAM

pytestmark = pytest.mark.timeout(10 * PATIENT)


class Outcome:
    def __init__(self, scratch):
        self.scratch = scratch
        script = (sys.executable, Path(__file__).with_name("scenarios.py"))
        self.plain = self._run("plain", *script)
        self.observed = self._run("observed", PROGRAM, "exec", "--", *script)
        self.truth = collections.defaultdict(list)
        for name, result in map(json.loads, self.observed.stdout.splitlines()):
            self.truth[name].append(result)

    def _run(self, folder, *command):
        (self.scratch / folder).mkdir()
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        options = {"cwd": self.scratch / folder, "env": variables, "timeout": 5 * PATIENT}
        result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert result.returncode == 0, result.stderr
        return result

    def points(self, name, key, phase="auto"):
        rows = gatherd.read(self.scratch / "observed" / name)
        own = (row for row in rows if row["phase"] == phase and key in row["metrics"])
        return [(row["step"], row["metrics"][key]) for row in own]

    def attempts(self, name):
        return json.loads((self.scratch / "observed" / name / "run.json").read_text())["attempts"]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The jobs run once, for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with open(shared / "exec-scenarios.pickle", "ab+") as saved:
        fcntl.flock(saved, fcntl.LOCK_EX)
        saved.seek(0)
        if content := saved.read():
            return pickle.loads(content)
        made = Outcome(tmp_path_factory.mktemp("exec"))
        saved.write(pickle.dumps(made))
        return made


def close_to(steps, values):
    return [
        (step, pytest.approx(value, rel=1e-5)) for step, value in zip(steps, values, strict=True)
    ]


def test_weights_graphs_and_output_are_the_same_as_without_exec(outcome):
    assert outcome.observed.stdout == outcome.plain.stdout
    assert outcome.truth["nothing_is_kept"] == [{"alive": [False] * 4}]


def test_each_key_is_the_mean_over_the_ranks_that_have_it(outcome):
    for name, ranks in outcome.truth.items():
        for key in ("loss", "grad_norm", "lr"):
            if curves := [rank[key] for rank in ranks if key in rank]:
                wanted = close_to(range(len(curves[0])), np.mean(curves, axis=0))
                assert outcome.points(name, key) == wanted, (name, key)
    for name in ("scaler", "fused_scaler"):
        seconds = dict(outcome.points(name, "step_seconds"))
        assert list(seconds) == [0, 1, 2] and min(seconds.values()) > 0


def test_each_job_is_one_attempt_with_no_finding(outcome):
    for name, ranks in outcome.truth.items():
        if not name.startswith("resume"):
            [attempt] = outcome.attempts(name)
            summary = attempt["outcome"], attempt["world_size"], attempt["findings"]
            assert summary == ("completed", len(ranks), []), name
            assert attempt["versions"]["torch"]


def test_an_optimizer_that_follows_another_has_its_own_count(outcome):
    [truth] = outcome.truth[name := "one_optimizer_after_another"]
    assert outcome.points(name, "loss") == close_to(truth["steps"], truth["all"])


@pytest.mark.parametrize(("name", "first"), [("resume_Adam", 2), ("resume_SGD", 4)])
def test_a_restored_optimizer_goes_on_from_its_count_or_else_the_runs(outcome, name, first):
    losses = np.array([rank["own"] for rank in outcome.truth[name]]).reshape(2, 2, 4).mean(1)
    steps = [*range(4), *range(first, first + 4)]
    assert outcome.points(name, "loss") == close_to(steps, losses.flatten())


def test_a_hook_that_fails_costs_one_warning(outcome):
    assert outcome.observed.stderr.count("cannot be detached") == 1
    assert outcome.observed.stderr.count("stopped ") == 1


def test_each_writer_has_a_phase_whether_one_rank_calls_it_or_all(outcome):
    def curve(key, phase="tensorboard"):
        return dict(outcome.points("tensorboard", key, phase))

    assert curve("all") == {10: 10.5, 20: 20.5}
    assert curve("stepless") == {0: 10, 1: 20}
    assert curve("pair/b") == {10: 10, 20: 20}
    assert curve("all", "tensorboard-2") == {10: -10, 20: -20}
    assert outcome.attempts("tensorboard")[0]["config"] == {"depth": 3}


@pytest.mark.parametrize("name", ["script_connects", "script_connects_elsewhere"])
def test_a_script_that_connects_gets_the_same_rank_with_its_own_options(outcome, name):
    assert outcome.truth[name][0]["total"] == [0, 1]
    assert outcome.points(name, "count", "train") == [(0, 2)]
    assert outcome.attempts(name)[0]["config"] == {"own": 1}
    assert not (outcome.scratch / "observed/elsewhere").exists()


def test_watch_finds_the_model(outcome):
    weights = dict(outcome.points("watched", "weight/0.weight/norm"))
    assert list(weights) == [0, 2]
    assert weights[0] == pytest.approx(outcome.truth["watched"][0]["norm"], rel=1e-5)
    assert list(dict(outcome.points("watched", "act/2/std"))) == [0, 2]
