from typing import Any

import wandb

from .attempts import config_of
from .tracker import Entry, findings_of

# Weights & Biases drops a row whose own step does not rise, so that step is the entry's number.
_AXIS = "global_step"


class WandbTracker:
    keeps_at_once = False

    def open(self, identity: str, name: str, project: str | None) -> tuple[str, int | None]:
        # What it would find out by itself is about the forwarder, and not about the job.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            id=identity, name=name, project=project, resume="allow", settings=settings
        )
        self._run.define_metric(_AXIS, hidden=True)
        self._run.define_metric("*", step_metric=_AXIS)
        if self._run.offline:
            return "offline", None
        return self._run.path, self._run.starting_step

    def send(self, entries: list[Entry]) -> None:
        for entry in entries:
            values = _numbers_and_histograms(entry.metrics) | entry.texts
            self._run.log(values | {_AXIS: entry.step}, step=entry.number, commit=True)

    def describe(self, attempts: list[dict[str, Any]]) -> None:
        self._run.config.update(config_of(attempts), allow_val_change=True)
        outcome = attempts[-1]["outcome"]
        self._run.summary.update({"outcome": outcome, "findings": findings_of(attempts)[:100]})

    def close(self, outcome: str) -> None:
        self._run.finish(exit_code=1 if outcome == "failed" else 0)

    def may_pass(self, error: Exception) -> bool:
        is_refusal = isinstance(error, (wandb.errors.AuthenticationError, wandb.errors.UsageError))
        return isinstance(error, (wandb.errors.CommError, TimeoutError)) and not is_refusal


def _numbers_and_histograms(metrics: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in metrics.items():
        if isinstance(value, (int, float)):
            values[key] = int(value) if isinstance(value, bool) else value
        elif key.endswith("/counts") and isinstance(value, list):
            stem = key.removesuffix("/counts")
            edges = metrics.get(f"{stem}/edges")
            if isinstance(edges, list) and len(edges) == len(value) + 1 <= 65:
                values[stem] = wandb.Histogram(np_histogram=(value, edges))
    return values
