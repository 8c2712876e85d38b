"""A callback for Hugging Face's trainer: ``Trainer(..., callbacks=[GatherdCallback()])``."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from typing import Any

from .._errors import Error
from .._metrics import Accumulator
from .._worker import Worker
from ._framework_log import FrameworkLog, callers, kept_whole

try:
    import torch
    from transformers import Trainer, TrainerCallback

    from ._backward_loss import BackwardLoss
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


def _trainer_with(args: Any) -> Any:
    return next((trainer for trainer in callers(Trainer) if trainer.args is args), None)


def _trial_dir(args: Any, state: Any) -> str | None:
    """Where the trainer saves the checkpoints of a trial of `hyperparameter_search`."""
    trainer = _trainer_with(args) if state.is_hyper_param_search else None
    if trainer is None or trainer.hp_search_backend is None:
        return None
    return str(trainer._get_output_dir(trainer._trial))


class _OwnLoss:
    """This rank's loss at each step of one `train`.

    The trainer's is already averaged over ranks and steps, and has no NaN: it leaves those out.
    """

    def __init__(self, trainer: Any) -> None:
        self._backward = BackwardLoss(type(trainer.accelerator), torch.autograd)
        self._tokens: Any = None
        #: Its mean over the steps, once a step has had one.
        self.overall: Accumulator | None = None
        self._get_batches = trainer.get_batch_samples
        self._was_patched = "get_batch_samples" in vars(trainer)
        if getattr(trainer, "loss_is_scaled_for_ga", None) is not False:
            trainer.get_batch_samples = self._get_batches_and_count

    def detach_from(self, trainer: Any) -> None:
        self._backward.end()
        if trainer.get_batch_samples == self._get_batches_and_count:
            del trainer.get_batch_samples
            if self._was_patched:
                trainer.get_batch_samples = self._get_batches

    def _get_batches_and_count(self, *args: Any, **kwargs: Any) -> Any:
        """The trainer divides the loss by that count, so ranks whose counts differ weigh by it."""
        _, self._tokens = result = self._get_batches(*args, **kwargs)
        return result

    def begin_step(self) -> None:
        self._backward.begin()

    def end_step(self) -> dict[str, Any]:
        loss, tokens, self._tokens = self._backward.end(), self._tokens, None
        if loss is None:
            return {}
        if isinstance(tokens, torch.Tensor):
            # DataParallel has a copy for each device.
            tokens = tokens.flatten()[0]
        self.overall = self.overall or Accumulator()
        # `log` warns of a loss that cannot be read.
        with suppress(Error):
            self.overall.add({"train_loss": loss.mean(None if tokens is None else tokens > 0)})
        return {"loss": loss.mean(tokens)}


class GatherdCallback(TrainerCallback):
    """Records each rank's own loss at every step, what else the trainer logs, and times the steps.

    The arguments are those of `gatherd.connect`. `dir` is by default `gatherd` in the trainer's
    `output_dir`, or `GATHERD_DIR` for a process's first trainer. Each trial of a search has a run
    of its own.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, **connect_options: Any) -> None:
        self._options = connect_options | ({"dir": dir} if dir else {})
        self._log = FrameworkLog(self._options)
        self._section = ExitStack()
        self._is_training = False
        self._args: Any = None
        self._trial_dir: str | None = None
        self._loss: _OwnLoss | None = None
        self._last_evaluation: tuple[str, int] | None = None

    def _worker(self, args: Any, state: Any, model: Any = None) -> Worker:
        trial_dir = _trial_dir(args, state)
        if args is self._args and trial_dir == self._trial_dir and self._log.is_connected:
            return self._log.worker()
        self._log.close(self._log.unfinished)
        self._args, self._trial_dir, self._last_evaluation = args, trial_dir, None
        self._log.is_in_use = lambda: _trainer_with(args) is not None
        self._log.options = dict(self._options)
        if trial_dir and "dir" in self._options:
            self._log.options["dir"] = os.path.join(
                self._options["dir"], os.path.basename(trial_dir)
            )
        elif trial_dir:
            self._log.options["dir"] = _default_dir(trial_dir)
        worker = self._log.worker(dir=_default_dir(trial_dir or str(args.output_dir)))
        self._add_config(worker, args, state, model)
        return worker

    def _add_config(self, worker: Worker, args: Any, state: Any, model: Any) -> None:
        worker.add_config(args.to_dict())
        if hasattr(getattr(model, "config", None), "to_dict"):
            worker.add_config(model=model.config.to_dict())
        if self._trial_dir and state.trial_params:
            worker.add_config(trial=state.trial_params)

    def _begin_section(self, worker: Worker, name: str) -> None:
        self._section.close()
        self._section.enter_context(worker.timer(name))

    def _end_training(self, args: Any) -> None:
        self._section.close()
        if self._loss and (trainer := _trainer_with(args)):
            self._loss.detach_from(trainer)
        self._is_training, self._loss = False, None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_training(args)
        if self._log.unfinished:
            self._log.close(self._log.unfinished)
        model = kwargs.get("model")
        # The arguments may have changed since an earlier call of this trainer.
        self._add_config(self._worker(args, state, model), args, state, model)
        self._is_training, self._last_evaluation = True, None
        self._log.unfinished = "the trainer stopped before the end of training"
        if trainer := _trainer_with(args):
            self._loss = _OwnLoss(trainer)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_section(self._worker(args, state), "step")
        if self._loss:
            self._loss.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_section(self._worker(args, state), "between_steps")
        if self._loss and (loss := self._loss.end_step()):
            self._log.log(loss, state.global_step, "train")

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self._worker(args, state, kwargs.get("model"))
        values = {key: kept_whole(value) for key, value in (logs or {}).items()}
        phase, step = _phase_of(values), state.global_step
        if phase != "train":
            if self._last_evaluation == (phase, step):
                values = {key: values[key] for key in values if key not in _IN_EVERY_CALL}
            self._last_evaluation = phase, step
        elif self._loss and self._loss.overall:
            values.pop("loss", None)
            if values.pop("train_loss", None) is not None:
                self._log.log_as_is(self._loss.overall, step, phase)
        self._log.log(values, step, phase)
        if not self._is_training:
            self._log.finish_steps()
        elif phase != "train":
            # So its row appears now, and a second evaluation at this step replaces it.
            self._log.finish_step(phase)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self.on_log(args, state, control, metrics, **kwargs)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_training(args)
        self._log.unfinished = None
        self._log.finish_steps()
