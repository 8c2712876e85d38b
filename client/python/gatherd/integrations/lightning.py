"""A logger for Lightning: ``Trainer(logger=GatherdLogger("runs/exp1"))``."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _native
from .._config import as_dict
from .._errors import Error
from .._host import framework_placement
from .._worker import Worker
from ._framework_log import FrameworkLog, callers, scripts_worker


def _uses_old_package() -> bool:
    """Lightning is published under two names, and wants a logger from the one that is in use."""
    if "lightning" in sys.modules:
        return False
    return "pytorch_lightning" in sys.modules or find_spec("lightning") is None


try:
    if not TYPE_CHECKING and _uses_old_package():
        from pytorch_lightning import Callback, Trainer
        from pytorch_lightning.loggers import Logger
        from pytorch_lightning.strategies import Strategy
    else:
        from lightning.pytorch import Callback, Trainer
        from lightning.pytorch.loggers import Logger
        from lightning.pytorch.strategies import Strategy

    from ._backward_loss import BackwardLoss
    from ._lightning_results import Results
except ModuleNotFoundError as error:
    raise ImportError("GatherdLogger needs Lightning: pip install lightning") from error

__all__ = ["GatherdLogger"]

_PHASES = {"validate": "val", "test": "test", "predict": "predict"}


# How many loggers have asked for each default directory. "" stands for the launcher's.
_askers: Counter[str] = Counter()
_launchers_dir: list[str] = []


def _default_dir() -> tuple[str | None, str]:
    """Each logger gets its own: a directory, and a suffix for it from the second logger on.

    The directory is None if it is up to the launcher, and so known only on connecting.
    """
    base = os.environ.get("GATHERD_DIR", "")
    if not base and not _is_under_a_launcher():
        base = f"gatherd-runs/{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-lightning"
    _askers[base] += 1
    suffix = f"-{_askers[base]}" if _askers[base] > 1 else ""
    return os.path.abspath(base) + suffix if base else None, suffix


def _is_under_a_launcher() -> bool:
    try:
        return _native.placement(framework_placement())[2]
    except Error:
        # Lightning's own launcher sets a size and no rank. Rank 0 will tell its directory.
        return False


class _Steps(Callback):
    """Sees what a logger is not told: the loss of every step, and the end of a validation."""

    def __init__(self, logger: GatherdLogger) -> None:
        self.logger = logger
        self._loss = BackwardLoss(Strategy)

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches == 0 or not self._loss.has_begun:
            self._loss.begin()

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        step = self.logger._results.ending_step(trainer) if self.logger._results else None
        if step is None or not (loss := self._loss.end()) or self.logger not in trainer.loggers:
            return
        if module.automatic_optimization:
            # Lightning divides by the setting, though an epoch's last step may have fewer batches.
            loss.total = loss.total * (trainer.accumulate_grad_batches / loss.calls)
        self.logger._log.log({"backward_loss": loss.mean()}, step, "train")

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        for phase in ("val_batch", "val"):
            self.logger._log.finish_step(phase)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._loss.end()

    def on_exception(self, trainer: Trainer, module: Any, error: BaseException) -> None:
        self._loss.end()


class GatherdLogger(Logger):
    """Logs from every rank, with the `batch_size` and `reduce_fx` that `self.log` was given.

    It adds `backward_loss` at every step: the loss that each rank has trained on.

    The arguments are those of `gatherd.connect`. With no `dir`, each logger has a run of its own.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, **connect_options: Any) -> None:
        super().__init__()
        self._log = FrameworkLog(connect_options | ({"dir": dir} if dir else {}))
        self._dir, self._suffix = os.fspath(dir) if dir else None, ""
        if not dir and not scripts_worker():
            self._dir, self._suffix = _default_dir()
        self._trainer: weakref.ref[Trainer] | None = None
        self._results: Results | None = None
        self._placement: dict[str, Any] = {}
        self._config: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_trainer": None, "_results": None, "_placement": {}}

    @property
    def name(self) -> str:
        return "gatherd"

    @property
    def version(self) -> str:
        return Path(self.save_dir).name if self.save_dir else "run"

    @property
    def save_dir(self) -> str | None:
        """The run directory, and so `trainer.log_dir`."""
        if self._dir is None and (worker := scripts_worker()):
            return str(worker.dir)
        return self._dir

    @property
    def log_dir(self) -> str | None:
        return self.save_dir

    @property
    def worker(self) -> Worker:
        """This rank's worker, for weights, other reducers and timers, once the trainer runs."""
        # With no trainer, as under Fabric, the ranks have not agreed on a directory of ours.
        is_agreed = self._dir and (self._placement or framework_placement() is None)
        return self._log.worker(**self._placement | ({"dir": self._dir} if is_agreed else {}))

    @property
    def experiment(self) -> Worker | None:
        """Lightning reads this on every rank as a trainer starts."""
        if trainer := self._running_trainer():
            self._join(trainer)
        return self.worker if self._log.is_connected else None

    def _running_trainer(self) -> Trainer | None:
        return next((one for one in callers(Trainer) if self in one.loggers), None)

    def _join(self, trainer: Trainer) -> None:
        if self._trainer and self._trainer() is trainer and self._log.is_connected:
            return
        if self._trainer and self._trainer() is not trainer:
            self._log.close()
        self._trainer, self._results = weakref.ref(trainer), Results(trainer)
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        if not any(isinstance(one, _Steps) and one.logger is self for one in callbacks):
            callbacks.append(_Steps(self))
        self._log.is_in_use = lambda: self._running_trainer() is not None
        self._placement = {"rank": trainer.global_rank, "world_size": trainer.world_size}
        if "dir" not in self._log.options:
            # Lightning's own launcher gives the ranks nothing else to agree on a directory by.
            was_up_to_launcher = self._dir is None and not scripts_worker()
            if was_up_to_launcher and _launchers_dir:
                self._dir = _launchers_dir[0] + self._suffix
            own = str(self.worker.dir) if trainer.is_global_zero else ""
            self._dir = trainer.strategy.broadcast(own)
            if was_up_to_launcher:
                _launchers_dir.append(self._dir)
        self.worker.add_config(self._config)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        self._join(model.trainer)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        trainer = self._trainer() if self._trainer else None
        phase = "train"
        if trainer and trainer.state.stage and self._results:
            metrics, is_of_batch = self._results.read(trainer, metrics)
            phase = _PHASES.get(trainer.state.stage.value, "train")
            if phase != "train" and is_of_batch:
                phase += "_batch"
        _ = self.worker
        self._log.log(metrics, step, phase)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They become the attempt's config."""
        self._config = self._config | as_dict(params)
        if self._log.is_connected:
            self.worker.add_config(self._config)

    def finalize(self, status: str) -> None:
        self._log.finish_steps()
        if status == "failed":
            self._log.close(sys.exc_info()[1] or "Lightning's trainer failed")
