"""Weights & Biases, whose runs count their steps in another process, or not at all if disabled."""

import sys
import weakref
from collections.abc import Mapping
from typing import Any

from .. import rank
from ..early import notes
from ..early.observing import Observation, observed
from .filing import Phases, numbers_in

_phases = Phases("wandb")
# By each run's id, the step that is open.
_steps: dict[str, int] = {}
_configs: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def on_init(*_: Any, **__: Any) -> Observation:
    run = yield
    _configs[id(run.config)] = run.config
    _add_config(run.config)
    # Only W&B knows where the earlier run has ended. A second `init` may return the same run.
    if getattr(run, "resumed", False):
        _steps[str(run.id)] = run.step
    # In older releases, a disabled run has a `log` of its own.
    if "log" in vars(run):
        run.log = observed(run.log, lambda *args, **kwargs: on_log(run, *args, **kwargs), _give_up)
        sys.modules["wandb"].log = run.log  # type: ignore[attr-defined]


def _give_up(error: Exception) -> None:
    notes.explain(f"stopped observing wandb.log: {type(error).__name__}")


def on_config(config: Any, *_: Any, **__: Any) -> Observation:
    if _configs.get(id(config)) is config:
        yield
        _add_config(config)


def _add_config(config: Any) -> None:
    if items := dict(config.items()):
        rank.add_config(items)


def on_log(
    run: Any, data: Any = None, step: Any = None, commit: Any = None, *_: Any, **__: Any
) -> Observation:
    # W&B replaces nested values with their JSON.
    values = numbers_in(data) if isinstance(data, Mapping) else {}
    values.pop("_step", None)
    yield
    name = str(run.id)
    open_step = _steps.get(name, 0)
    own = open_step if step is None else int(step)
    # W&B drops a call that goes back.
    if own >= open_step:
        _steps[name] = own + bool(step is None if commit is None else commit)
        _phases.log(name, values, own)
