import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import cli, wait_for

HERE = Path(__file__).parent


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_lightning_records_the_mean_of_every_rank_with_no_sync_dist(job, strategy):
    job.spawn(sys.executable, HERE / "lightning_script.py", strategy).succeed()
    job.adopt_default_directory()
    wait_for(lambda: "attempt 0 completed" in job.chief_log())

    def curve(phase, key):
        return [(row["step"], row["metrics"][key]) for row in job.rows() if row["phase"] == phase]

    assert curve("train", "x") == [(step, 10 * (step % 3) + 0.5) for step in range(6)]
    assert curve("val", "y_epoch") == [(2, 1), (5, 1)]
    assert curve("val_batch", "y_step") == [(step, 1) for step in range(12)]
    assert {row["ranks"] for row in job.rows()} == {2}


def test_transformers_records_what_the_trainer_logs_and_times_the_steps(job):
    result = cli(
        "run", "-n", 2, "--dir", job.dir, "--", sys.executable, HERE / "transformers_script.py"
    )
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


@pytest.mark.parametrize("framework", ["lightning", "transformers"])
def test_a_framework_that_is_not_installed_is_named(framework):
    script = f"""if True:
        import sys
        class Absent:
            def find_spec(name, path, target=None):
                if name in ("torch", "lightning", "pytorch_lightning", "transformers"):
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Absent)
        import gatherd.integrations
        print("imported")
        import gatherd.integrations.{framework}"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert result.stdout == "imported\n" and result.stderr.endswith(f"pip install {framework}\n")
