import hashlib
import os
import re
from functools import lru_cache
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from .attempts import config_of, flattened
from .tracker import Entry, findings_of

# MLflow's limits on one request, on a name, and on a parameter.
_MOST_METRICS = 1000
_MOST_PARAMETERS = 100
_LONGEST_NAME = 250
_LONGEST_VALUE = 6000

_STATUS = {"completed": "FINISHED", "failed": "FAILED"}


class MlflowTracker:
    keeps_at_once = True

    def __init__(self) -> None:
        self._last_texts: dict[str, str] = {}

    def open(self, identity: str, name: str, project: str | None) -> tuple[str, int | None]:
        client = self._client = MlflowClient()
        project = project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
        known = client.get_experiment_by_name(project)
        experiment = known.experiment_id if known else client.create_experiment(project)
        found = client.search_runs([experiment], f"tags.`gatherd.id` = '{identity}'")
        run = (
            found[0]
            if found
            else client.create_run(experiment, tags={"gatherd.id": identity}, run_name=name)
        )
        self._id: str = run.info.run_id
        self._parameters: dict[str, str] = dict(run.data.params)
        client.update_run(self._id, status="RUNNING")
        return self._id, None

    def send(self, entries: list[Entry]) -> None:
        metrics = [
            Metric(_allowed(key), float(value), entry.milliseconds, entry.step)
            for entry in entries
            for key, value in entry.metrics.items()
            if isinstance(value, (int, float))
        ]
        for start in range(0, len(metrics), _MOST_METRICS):
            some = metrics[start : start + _MOST_METRICS]
            self._client.log_batch(self._id, metrics=some, synchronous=True)
        for entry in entries:
            for key, text in entry.texts.items():
                if self._last_texts.get(key) != text:
                    self._client.log_text(self._id, text, f"text/{_allowed(key)}/{entry.step}.txt")
                    self._last_texts[key] = text

    def describe(self, attempts: list[dict[str, Any]]) -> None:
        config = config_of(attempts)
        texts = {_allowed(key): text[:_LONGEST_VALUE] for key, text in flattened(config).items()}
        new = [Param(key, text) for key, text in texts.items() if key not in self._parameters]
        for start in range(0, len(new), _MOST_PARAMETERS):
            some = new[start : start + _MOST_PARAMETERS]
            self._client.log_batch(self._id, params=some, synchronous=True)
        self._parameters = texts | self._parameters
        # A parameter cannot be changed, so a later attempt's value goes beside it.
        tags = {
            _allowed(f"config.{key}"): text
            for key, text in texts.items()
            if text != self._parameters[key]
        }
        tags["gatherd.outcome"] = attempts[-1]["outcome"]
        tags["gatherd.findings"] = "\n".join(findings_of(attempts))[:_LONGEST_VALUE]
        for key, text in tags.items():
            self._client.log_batch(self._id, tags=[RunTag(key, text)], synchronous=True)

    def close(self, outcome: str) -> None:
        if outcome != "running":
            self._client.set_terminated(self._id, _STATUS.get(outcome, "KILLED"))

    def may_pass(self, error: Exception) -> bool:
        if not isinstance(error, MlflowException):
            return isinstance(error, (ConnectionError, TimeoutError))
        status = int(error.get_http_status_code())
        return status >= 500 or status == 429


@lru_cache(maxsize=200_000)
def _allowed(name: str) -> str:
    """A name that MLflow would refuse gets underscores, and a hash that keeps it apart."""
    parts = [re.sub(r"[^\w.\- :]|^\.+$|^$", "_", part) for part in name.split("/")]
    plain = "/".join(parts)
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
