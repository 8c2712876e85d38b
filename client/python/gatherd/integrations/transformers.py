"""A callback for Hugging Face's trainer: ``Trainer(..., callbacks=[GatherdCallback()])``."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

from .._worker import Worker
from ._framework_log import FrameworkLog

try:
    from transformers import TrainerCallback
except ModuleNotFoundError as error:
    raise ImportError("GatherdCallback needs Transformers: pip install transformers") from error

__all__ = ["GatherdCallback"]


class GatherdCallback(TrainerCallback):
    """Records what the trainer logs, from every rank, and times the steps and what lies between.

    The arguments are those of `gatherd.connect`. `dir` is by default `GATHERD_DIR`, or else
    `gatherd` in the trainer's `output_dir`.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, **connect_options: Any) -> None:
        self._log = FrameworkLog(connect_options | ({"dir": dir} if dir else {}))
        self._section = ExitStack()
        self._is_training = False

    def _worker(self, args: Any) -> Worker:
        return self._log.worker(
            dir=os.environ.get("GATHERD_DIR") or os.path.join(args.output_dir, "gatherd")
        )

    def _begin_section(self, args: Any, name: str) -> None:
        self._section.close()
        self._section.enter_context(self._worker(args).timer(name))

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._worker(args)
        self._is_training = True

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_section(args, "step")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_section(args, "between_steps")

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self._worker(args)
        is_evaluation = any(key.startswith("eval_") for key in logs or {})
        self._log.log(logs or {}, state.global_step, "eval" if is_evaluation else "train")
        if not self._is_training:
            self._log.finish_steps()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._section.close()
        self._is_training = False
        self._log.finish_steps()
