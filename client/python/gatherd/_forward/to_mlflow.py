import hashlib
import os
import re
from functools import lru_cache
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from .._reading.attempts import config_of, flattened
from .tracker import Entry, Run, findings_of

# MLflow's limits on one request, on a name, and on a parameter.
_MOST_METRICS = 1000
_MOST_PARAMETERS = 100
_LONGEST_NAME = 250
_LONGEST_VALUE = 6000

_STATUS = {"completed": "FINISHED", "failed": "FAILED"}


class MlflowTracker:
    keeps_at_once = True

    def __init__(self) -> None:
        # MLflow would try again for minutes without a word. The forwarder does that, and warns.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")

    def open(self, run: Run) -> tuple[str, int | None]:
        client = self._client = MlflowClient()
        experiment = self._experiment(run.project)
        tags = {"gatherd.id": run.identity}
        if run.replaces:
            tags["gatherd.replaces"] = run.replaces
        found = client.search_runs([experiment], f"tags.`gatherd.id` = '{run.identity}'")
        start = int(run.started * 1000)
        theirs = found[0] if found else client.create_run(experiment, start, tags, run.name)
        self._id: str = theirs.info.run_id
        self._name: str = theirs.info.run_name
        self._parameters: dict[str, str] = dict(theirs.data.params)
        self._tags = set(theirs.data.tags)
        self._last_texts: dict[str, str] = {}
        client.update_run(self._id, status="RUNNING")
        return self._id, None

    def _experiment(self, project: str | None) -> str:
        if not project and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return str(self._client.get_experiment(number).experiment_id)
        name = project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
        known = self._client.get_experiment_by_name(name)
        return str(known.experiment_id if known else self._client.create_experiment(name))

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
            name: text
            for key, text in texts.items()
            if (name := _allowed(f"config.{key}")) in self._tags or text != self._parameters[key]
        }
        self._tags |= tags.keys()
        tags["gatherd.outcome"] = attempts[-1]["outcome"]
        tags["gatherd.findings"] = "\n".join(findings_of(attempts))[:_LONGEST_VALUE]
        for key, text in tags.items():
            self._client.log_batch(self._id, tags=[RunTag(key, text)], synchronous=True)

    def close(self, outcome: str, ended: float) -> None:
        if outcome == "replaced":
            self._client.update_run(self._id, name=f"{self._name} (replaced)")
            self._client.set_tag(self._id, "gatherd.outcome", outcome, synchronous=True)
        if outcome != "running":
            self._client.set_terminated(self._id, _STATUS.get(outcome, "KILLED"), int(ended * 1000))

    def may_pass(self, error: Exception) -> bool:
        if isinstance(error, MlflowException):
            status = int(error.get_http_status_code())
        elif (response := getattr(error, "response", None)) is not None:
            # What uploads an artifact lets the errors of `requests` through.
            status = getattr(response, "status_code", 0)
        else:
            return isinstance(error, (ConnectionError, TimeoutError))
        return status >= 500 or status == 429


@lru_cache(maxsize=200_000)
def _allowed(name: str) -> str:
    """A name that MLflow would refuse gets underscores, and a hash that keeps it apart."""
    parts = [re.sub(r"[^\w.\- :]|^\.\.+|^\.?$", "_", part) for part in name.split("/")]
    plain = "/".join(parts)
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
