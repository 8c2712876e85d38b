import json
import subprocess
import sys
from pathlib import Path

import pytest

from drills import preloaded_python
from harness import cli, wait_for

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def python():
    with preloaded_python("accelerate", "lightning", "transformers.trainer") as command:
        yield command


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_lightning_counts_every_rank_by_batch_size_and_reduce_fx(job, python, strategy):
    script = job.spawn(*python, HERE / "lightning_script.py", strategy)
    script.succeed()
    job.adopt_default_directory()
    wait_for(lambda: "attempt 0 completed" in job.chief_log())

    def curve(phase, key):
        return [(row["step"], row["metrics"][key]) for row in job.rows() if row["phase"] == phase]

    assert curve("train", "x") == [(step, 10 * (step % 3) + 0.5) for step in range(6)]
    assert curve("val", "y_epoch") == [(2, 1), (5, 1)]
    assert curve("val_batch", "y_step") == [(step, 1) for step in range(12)]
    epoch, batch = (
        next(row["metrics"] for row in job.rows() if row["phase"] == phase)
        for phase in ("val", "val_batch")
    )
    names = ("acc", "sum", "max", "min")
    for sync_dist in (False, True):
        assert [batch[f"{name}/{sync_dist}_step"] for name in names] == [0.75, 6, 9, 1]
        of_epoch = [epoch[f"{name}/{sync_dist}_epoch"] for name in names]
        assert of_epoch == [pytest.approx(54 / 67), 36, 9, 1]
    assert epoch["of_rank_0"] == 30
    assert job.attempts()[0]["config"] == {"width": 1}
    assert f"log_dir is {job.dir}\n" in script.output and list(job.dir.rglob("*.ckpt"))
    assert {row["ranks"] for row in job.rows()} == {2}


def test_transformers_records_what_the_trainer_logs_and_times_the_steps(job, python):
    result = cli("run", "-n", 2, "--dir", job.dir, "--", *python, HERE / "transformers_script.py")
    assert result.returncode == 0, result.stderr
    history = json.loads(Path("history.json").read_text())
    for phase, key, count in (("train", "loss", 4), ("eval", "eval_loss", 2)):
        recorded = [
            (row["step"], row["metrics"][key]) for row in job.rows() if row["phase"] == phase
        ]
        assert recorded == [
            (entry["step"], pytest.approx(entry[key])) for entry in history if key in entry
        ]
        assert len(recorded) == count
    assert {row["ranks"] for row in job.rows()} == {2}
    assert job.rows()[0]["metrics"]["timer/step/max"] > 0
    tests = [row["metrics"]["test_per_class"] for row in job.rows() if row["phase"] == "test"]
    assert tests == [[0.25, 0.5, 2], [0.25, 0.5, 3]]
    assert job.curve("test_per_class") == {4: [0.25, 0.5, 3]}
    config = job.attempts()[0]["config"]
    assert (config["max_steps"], config["model"]["n_embd"]) == (4, 8)


def test_accelerate_logs_from_every_rank(job, python):
    script = """if True:
        import accelerate, gatherd
        from gatherd.integrations.accelerate import GatherdTracker

        accelerator = accelerate.Accelerator(cpu=True, log_with=GatherdTracker())
        rank = accelerator.process_index
        if accelerator.is_main_process:
            accelerator.init_trackers("project", {"lr": 0.1})
        accelerator.log({"x": rank, "acc": gatherd.mean(1 - rank, weight=(9, 1)[rank])}, step=3)
        accelerator.log({"recall": [rank, 1]}, 3, {"gatherd": {"phase": "val"}})
        own_steps = {"log_kwargs": {"gatherd": {"phase": "own_steps"}}}
        for i in range(6):
            accelerator.log({"a": {"i": i}}, **own_steps)
            if rank == 0 and i % 2:
                accelerator.log({"a": {"extra": i}}, **own_steps)
        accelerator.wait_for_everyone()
        accelerator.end_training()"""
    result = cli("run", "-n", 2, "--dir", job.dir, "--", *python, "-c", script)
    assert result.returncode == 0, result.stderr
    assert job.curve("a/i") == {i: i for i in range(6)}
    assert job.curve("a/extra") == {0: 1, 1: 3, 2: 5}
    assert not any("missing" in row for row in job.rows())
    rows = [row for row in job.rows() if row["phase"] != "own_steps"]
    assert {row["phase"]: (row["step"], row["metrics"]) for row in rows} == {
        "train": (3, {"x": 0.5, "acc": 0.9}),
        "val": (3, {"recall": [0.5, 1]}),
    }
    [attempt] = job.attempts()
    assert (attempt["outcome"], attempt["config"]) == ("completed", {"lr": 0.1})


@pytest.mark.parametrize("framework", ["accelerate", "lightning", "transformers"])
def test_a_framework_that_is_not_installed_is_named(framework):
    script = f"""if True:
        import sys
        class Absent:
            def find_spec(name, path, target=None):
                if name in ("torch", "pytorch_lightning", "{framework}"):
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Absent)
        import gatherd.integrations
        print("imported")
        import gatherd.integrations.{framework}"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert result.stdout == "imported\n" and result.stderr.endswith(f"pip install {framework}\n")
