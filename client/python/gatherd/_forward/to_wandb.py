from typing import Any

import wandb

from .._reading.attempts import config_of
from .tracker import Entry, Run, findings_of

# Weights & Biases drops a row whose own step does not rise, so that step is the entry's number.
_AXIS = "global_step"


class WandbTracker:
    keeps_at_once = False

    def open(self, run: Run) -> tuple[str, int | None]:
        # What it would find out by itself is about the forwarder, and not about the job.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            id=run.identity,
            name=run.name,
            project=run.project,
            notes=f"Replaces {run.replaces}" if run.replaces else None,
            resume="allow",
            settings=settings,
        )
        if run.replaces:
            self._run.summary["replaces"] = run.replaces
        self._run.define_metric(_AXIS, hidden=True)
        self._run.define_metric("*", step_metric=_AXIS)
        self._held: int = self._run.step
        if self._run.offline:
            return f"{run.identity} (offline)", None
        return self._run.path, int(self._run.summary.get("_step", -1)) + 1

    def send(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.number < self._held:
                continue
            values = _numbers_and_histograms(entry.metrics) | entry.texts
            place = {_AXIS: entry.step, "_timestamp": entry.milliseconds / 1000}
            self._run.log(values | place, step=entry.number, commit=True)
            # Newer clients tell where a resumed run stands only once they have been given a row.
            self._held = self._held or self._run.step

    def describe(self, attempts: list[dict[str, Any]]) -> None:
        self._run.config.update(config_of(attempts), allow_val_change=True)
        outcome = attempts[-1]["outcome"]
        self._run.summary.update({"outcome": outcome, "findings": findings_of(attempts)[:100]})

    def close(self, outcome: str, ended: float) -> None:
        if outcome == "replaced":
            self._run.name = f"{self._run.name} (replaced)"
            self._run.summary["outcome"] = outcome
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
