"""A logger for Lightning: ``Trainer(logger=GatherdLogger("runs/exp1"))``."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._worker import Worker
from ._framework_log import FrameworkLog


def _uses_old_package() -> bool:
    """Lightning is published under two names, and wants a logger from the one that is in use."""
    if "lightning" in sys.modules:
        return False
    return "pytorch_lightning" in sys.modules or find_spec("lightning") is None


try:
    if not TYPE_CHECKING and _uses_old_package():
        from pytorch_lightning.loggers import Logger
    else:
        from lightning.pytorch.loggers import Logger
except ModuleNotFoundError as error:
    raise ImportError("GatherdLogger needs Lightning: pip install lightning") from error

__all__ = ["GatherdLogger"]

_PHASES = {"validate": "val", "test": "test", "predict": "predict"}


class GatherdLogger(Logger):
    """Logs from every rank, so that `self.log` needs no `sync_dist`.

    A row has the mean over the ranks. The arguments are those of `gatherd.connect`.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, **connect_options: Any) -> None:
        super().__init__()
        self._dir = dir or os.environ.get("GATHERD_DIR")
        self._log = FrameworkLog(connect_options | ({"dir": self._dir} if self._dir else {}))
        self._trainer: weakref.ref[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_trainer": None}

    @property
    def name(self) -> str:
        return "gatherd"

    @property
    def version(self) -> str:
        return Path(self._dir).name if self._dir else "run"

    # Not `experiment`, which Lightning reads before the ranks can agree on a directory.
    @property
    def worker(self) -> Worker:
        """This rank's worker, for weights, other reducers and timers, once the trainer runs."""
        return self._log.worker()

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Lightning calls this on every rank as it starts, and shows its trainer nowhere else."""
        trainer = model.trainer
        self._trainer = weakref.ref(trainer)
        place = {"rank": trainer.global_rank, "world_size": trainer.world_size}
        if self._dir is None:
            # Lightning's own launcher gives the ranks nothing else to agree on a directory by.
            own = str(self._log.worker(**place).dir) if trainer.is_global_zero else None
            place["dir"] = trainer.strategy.broadcast(own)
        self._log.worker(**place)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        trainer = self._trainer() if self._trainer else None
        phase = (
            _PHASES.get(trainer.state.stage.value, "train")
            if trainer and trainer.state.stage
            else "train"
        )
        # What is logged per evaluation batch has a step counter of its own, and no epoch.
        if phase != "train" and "epoch" not in metrics:
            phase += "_batch"
        self._log.log(metrics, step, phase)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The record has no place for them."""

    def finalize(self, status: str) -> None:
        self._log.finish_steps()
        if status == "failed":
            self._log.fail(sys.exc_info()[1] or "Lightning's trainer failed")
