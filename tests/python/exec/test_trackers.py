"""The script's own calls of W&B and MLflow. TensorBoard needs PyTorch, and is in scenarios.py."""

import json
import sys
from pathlib import Path

from harness import cli

WANDB = """
import numpy as np, wandb

run = wandb.init(mode="offline", config={"lr": 0.1, "api_key": "x7-y"})
wandb.config.update({"depth": 2})
wandb.config.late = True
wandb.log({"a": 1, "nested": {"b": np.float32(2)}, "text": "hi", "list": [1, 2]})
run.log({"a": 2}, commit=False)
wandb.log({"a": 3, "histogram": wandb.Histogram([1, 2]), "array": np.ones(3)})
wandb.log({"a": 4}, step=10)
wandb.log({"c": 5}, step=10)
wandb.log({"a": -1}, step=7)
wandb.log({"d": np.ones(1)})
wandb.log({"a": 6})
print(run.step)
run.finish()
wandb.init(mode="disabled")
wandb.log({"a": 7})
wandb.log({"a": 8})
"""
MLFLOW = """
import json, mlflow

mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run() as run:
    mlflow.log_params({"lr": 0.1})
    mlflow.log_param("depth", 2)
    for step in (5, 6):
        mlflow.log_metrics({"a": step, "b": 1}, step=step)
        mlflow.log_metric("stepless", step)
    client = mlflow.MlflowClient()
    client.log_metric(run.info.run_id, "a", 9, step=7)
print(json.dumps({m.step: m.value for m in client.get_metric_history(run.info.run_id, "a")}))
"""


def run_script(job, text):
    Path("script.py").write_text(text)
    result = cli("exec", "--dir", job.dir, "--", sys.executable, "script.py")
    assert result.returncode == 0 and "gatherd:" not in result.stderr, result.stderr
    rows = map(json.loads, cli("export", "--format", "jsonl", job.dir).stdout.splitlines())
    return result.stdout, {(row["phase"], row["step"]): row["metrics"] for row in rows}


def test_wandbs_calls_are_filed_under_its_steps(job):
    output, rows = run_script(job, WANDB)
    assert rows == {
        ("wandb", 0): {"a": 1, "nested/b": 2},
        ("wandb", 1): {"a": 3},
        ("wandb", 10): {"a": 4, "c": 5, "d": 1},
        ("wandb", 11): {"a": 6},
        ("wandb-2", 0): {"a": 7},
        ("wandb-2", 1): {"a": 8},
    }
    assert output == "12\n"
    [attempt] = job.attempts()
    assert attempt["config"] == {"lr": 0.1, "api_key": "[redacted]", "depth": 2, "late": True}


def test_mlflows_calls_are_filed_once_and_count_up_with_no_step(job):
    output, rows = run_script(job, MLFLOW)
    assert rows == {
        ("mlflow", 0): {"stepless": 5},
        ("mlflow", 1): {"stepless": 6},
        ("mlflow", 5): {"a": 5, "b": 1},
        ("mlflow", 6): {"a": 6, "b": 1},
        ("mlflow", 7): {"a": 9},
    }
    assert json.loads(output) == {"5": 5, "6": 6, "7": 9}
    assert job.attempts()[0]["config"] == {"lr": 0.1, "depth": 2}
