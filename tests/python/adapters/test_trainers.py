"""Real trainers on several ranks, against one process. trainers_script.py makes all the runs."""

import json
import math
import sys
from pathlib import Path

import pytest

import gatherd
from harness import ROOT, cli, wait_for


def attempts(dir):
    def ended():
        found = json.loads(Path(dir, "run.json").read_text())["attempts"]
        return found[-1]["outcome"] != "running" and found

    return wait_for(ended)


def curve(dir, key, phase="train"):
    attempts(dir)
    rows = map(json.loads, cli("export", "--format", "jsonl", dir).stdout.splitlines())
    return {
        row["step"]: row["metrics"][key]
        for row in rows
        if row["phase"] == phase and key in row["metrics"]
    }


def saved(name):
    return json.loads(Path(f"{name}.json").read_text())


def close_to(values):
    return pytest.approx(values, rel=1e-5)


def bad_values(dir):
    attempts(dir)
    findings = json.loads(cli("status", "--json", dir).stdout)["findings"]
    return [(one["kind"], one["key"], one["ranks"], one["step"]) for one in findings]


def transformers_loss_is_that_of_one_process():
    for name in ("tokens", "own_counts"):
        *steps, summary = saved(f"{name}-1")
        assert len(steps) == 6
        for size in (1, 2, 4):
            run = f"{name}-{size}/gatherd"
            assert curve(run, "loss") == close_to({one["step"]: one["loss"] for one in steps})
            if name == "tokens":
                assert curve(run, "grad_norm")[5] == close_to(steps[4]["grad_norm"])
                assert curve(run, "train_loss") == close_to({6: summary["train_loss"]})


def transformers_faults_name_their_rank_and_step():
    assert bad_values("spike-2/gatherd") == [("spike", "loss", [1], 6)]
    assert bad_values("nan-2/gatherd") == [("nonfinite", "loss", [1], 4)]
    losses = curve("nan-2/gatherd", "loss")
    assert [step for step in losses if math.isfinite(float(losses[step]))] == [1, 2, 3]
    assert curve("nan-2/gatherd", "train_loss") == {6: "NaN"}


def evaluations_of_several_datasets_share_a_step():
    for run in ("evaluations-2/gatherd", "strict-2/gatherd"):
        for key in ("eval_short_loss", "eval_long_loss", "epoch"):
            assert list(curve(run, key, "eval")) == [3, 6]
        assert not any("missing" in row for row in gatherd.read(run))


def each_trial_has_its_run_and_config():
    for steps in (1, 2, 3):
        run = f"search-2/run-{steps - 1}/gatherd"
        [attempt] = attempts(run)
        assert (attempt["outcome"], attempt["config"]["max_steps"]) == ("completed", steps)
        assert attempt["config"]["trial"] == {"max_steps": steps}
        assert len(curve(run, "loss")) == steps
        assert list(curve(run, "eval_long_loss", "eval")) == [steps]
    [final] = attempts("search-2/gatherd")
    assert final["config"]["max_steps"] == 4 and "trial" not in final["config"]


def commands_find_the_run_in_an_output_dir():
    assert json.loads(cli("status", "--json", "tokens-2").stdout)["attempt"] == 0
    for command in (["export"], ["tail", "--no-follow"]):
        outer, inner = (cli(*command, dir) for dir in ("tokens-2", "tokens-2/gatherd"))
        assert (outer.returncode, outer.stdout) == (0, inner.stdout)


def lightning_values_are_those_of_one_process():
    losses = dict(enumerate(saved("regression-1")))
    assert len(losses) == 4
    for size in (1, 2, 4):
        run = f"regression-{size}"
        assert curve(run, "loss") == close_to(losses)
        assert curve(run, "backward_loss") == close_to(losses)
        assert curve(run, "samples_step") == {0: 16, 1: 16, 2: 16, 3: 8}
        assert curve(run, "samples_epoch") == {3: 56}
        assert curve(run, "largest") == curve("regression-1", "largest")
        assert curve(f"ragged-{size}", "loss") == close_to({0: saved("ragged-1")[0]})


def lightning_counts_every_microbatch():
    for key, value in (("loss", 2.5), ("tokens", 80), ("of_rank_0", 40)):
        assert curve("counts-2", key) == {0: value, 1: value}


def lightning_faults_name_their_rank_and_step():
    assert bad_values("lightning_spike-2") == [("spike", "backward_loss", [1], 5)]
    assert bad_values("lightning_nan-2") == [("nonfinite", "backward_loss", [1], 3)]


def lightnings_scaler_leaves_no_trace():
    logged = curve("scaler-2", "loss")
    assert curve("scaler-2", "backward_loss") == close_to({0: logged[0], 2: logged[2]})


def a_changed_lightning_gives_errors_and_no_numbers():
    assert curve("changed-2", "loss") == curve("changed-2", "samples_epoch") == {}
    errors = next(iter(gatherd.read("changed-2")))["errors"]
    assert set(errors) == {"loss", "samples_step", "largest"}
    assert "cannot read this version of Lightning" in errors["loss"]


@pytest.mark.timeout(600)
def test_trainers_on_1_2_and_4_ranks(job, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "python" / "support"), prepend=":")
    script = job.spawn(sys.executable, Path(__file__).with_name("trainers_script.py"))
    assert script.wait() == 0, script.output
    transformers_loss_is_that_of_one_process()
    transformers_faults_name_their_rank_and_step()
    evaluations_of_several_datasets_share_a_step()
    each_trial_has_its_run_and_config()
    commands_find_the_run_in_an_output_dir()
    lightning_values_are_those_of_one_process()
    lightning_counts_every_microbatch()
    lightning_faults_name_their_rank_and_step()
    lightnings_scaler_leaves_no_trace()
    a_changed_lightning_gives_errors_and_no_numbers()
