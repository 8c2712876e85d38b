"""A callback for Hugging Face's trainer: ``Trainer(..., callbacks=[GatherdCallback()])``."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

from .._worker import Worker
from ._framework_log import FrameworkLog, callers, kept_whole

try:
    from transformers import Trainer, TrainerCallback
except ModuleNotFoundError as error:
    raise ImportError("GatherdCallback needs Transformers: pip install transformers") from error

__all__ = ["GatherdCallback"]


# For each value of GATHERD_DIR, the `output_dir` of the first trainer, which gets that directory.
_first_output_dirs: dict[str, str] = {}
# The trainer adds these to all that it logs.
_IN_EVERY_CALL = {"epoch", "num_input_tokens_seen", "train_runtime", "train_tokens_per_second"}


def _default_dir(output_dir: str) -> str:
    given = os.environ.get("GATHERD_DIR")
    if given and _first_output_dirs.setdefault(given, output_dir) == output_dir:
        return given
    return os.path.join(output_dir, "gatherd")


def _phase_of(logs: dict[str, Any]) -> str:
    """The first word of an evaluation's `metric_key_prefix`."""
    for key in logs:
        if key.endswith("_samples_per_second"):
            return key.partition("_")[0] or "eval"
    prefixes = {key.partition("_")[0] for key in logs if "_" in key}
    return next((phase for phase in ("eval", "test") if phase in prefixes), "train")


class GatherdCallback(TrainerCallback):
    """Records what the trainer logs, from every rank, and times the steps and what lies between.

    The arguments are those of `gatherd.connect`. `dir` is by default `gatherd` in the trainer's
    `output_dir`, or `GATHERD_DIR` for a process's first trainer.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, **connect_options: Any) -> None:
        self._log = FrameworkLog(connect_options | ({"dir": dir} if dir else {}))
        self._section = ExitStack()
        self._is_training = False
        self._args: Any = None
        self._last_evaluation: tuple[Any, set[str]] = (None, set())

    def _worker(self, args: Any, model: Any = None) -> Worker:
        if args is self._args and self._log.is_connected:
            return self._log.worker()
        self._log.close(self._log.unfinished)
        self._args = args
        self._log.is_in_use = lambda: any(trainer.args is args for trainer in callers(Trainer))
        worker = self._log.worker(dir=_default_dir(str(args.output_dir)))
        worker.add_config(args.to_dict())
        if hasattr(getattr(model, "config", None), "to_dict"):
            worker.add_config(model=model.config.to_dict())
        return worker

    def _begin_section(self, args: Any, name: str) -> None:
        self._section.close()
        self._section.enter_context(self._worker(args).timer(name))

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._section.close()
        if self._log.unfinished:
            self._log.close(self._log.unfinished)
        self._worker(args, kwargs.get("model"))
        self._is_training = True
        self._log.unfinished = "the trainer stopped before the end of training"

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_section(args, "step")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_section(args, "between_steps")

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self._worker(args, kwargs.get("model"))
        phase = _phase_of(logs := logs or {})
        if phase != "train":
            # A second evaluation at one step replaces the first, and is not averaged with it.
            place, keys = (phase, state.global_step), logs.keys() - _IN_EVERY_CALL
            if place == self._last_evaluation[0] and keys & self._last_evaluation[1]:
                self._log.finish_step(phase)
            self._last_evaluation = place, keys
        values = {key: kept_whole(value) for key, value in logs.items()}
        self._log.log(values, state.global_step, phase)
        if not self._is_training:
            self._log.finish_steps()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self.on_log(args, state, control, metrics, **kwargs)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._section.close()
        self._is_training, self._log.unfinished = False, None
        self._log.finish_steps()
