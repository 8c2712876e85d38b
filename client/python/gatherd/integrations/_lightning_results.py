"""Finds out what `self.log` was told. Lightning gives a logger only each rank's finished number,
and of a step with several microbatches only that of the last.

All that reads Lightning's private state is here.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from .. import _metrics
from .._errors import InvalidData, warn
from ._framework_log import callers

_REDUCERS = {"sum": _metrics.sum, "min": _metrics.min, "max": _metrics.max}


@dataclass
class _Tally:
    """One key on this rank. Lightning keeps no batch sizes, and `sync_dist` changes their sum."""

    samples_of_epoch: int = 0
    #: The latest training step that had the key, and the value and size of its microbatches.
    step: int | None = None
    microbatches: dict[int, tuple[torch.Tensor, int]] = field(default_factory=dict)


class Results:
    def __init__(self, trainer: Any) -> None:
        self._problem = ""
        self._batch_size = 1
        with self._or_give_up():
            fit = trainer.fit_loop.epoch_loop
            for loop in (fit, fit.val_loop, trainer.validate_loop, trainer.test_loop):
                results, kind = loop._results, type(loop._results)
                size, update = kind._extract_batch_size, kind.update_metrics
                results._extract_batch_size = partial(self._note_size, size, results)
                results.update_metrics = partial(
                    self._note_value, update, fit if loop is fit else None, results
                )

    @contextmanager
    def _or_give_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._problem:
                self._problem = f"GatherdLogger cannot read this version of Lightning ({error})"
                warn(
                    f"{self._problem}. A key of self.log that must be combined over ranks or "
                    "microbatches gets an error and no value; log it through logger.worker"
                )

    def _note_size(self, original: Any, results: Any, *args: Any, **kwargs: Any) -> Any:
        size = original(results, *args, **kwargs)
        with self._or_give_up():
            result, given, meta = args
            # Lightning looks at the batch only for an epoch's mean, and otherwise says 1.
            is_known = given is not None or (result.is_tensor and meta.on_epoch)
            self._batch_size = size if is_known else _size_of(results.batch) or size
        return size

    def _note_value(self, original: Any, fit: Any, results: Any, *args: Any, **kwargs: Any) -> None:
        with self._or_give_up():
            key, value, _ = args
            result = results[key]
            if result.has_reset or not hasattr(result, "gatherd_tally"):
                result.gatherd_tally = _Tally()
        original(results, *args, **kwargs)
        if self._problem:
            return
        with self._or_give_up():
            tally = result.gatherd_tally
            tally.samples_of_epoch += self._batch_size
            if not result.is_tensor or _is_synced_in_subgroup(result):
                value = result._forward_cache
            if not result.meta.on_step or not isinstance(value, torch.Tensor):
                return
            step = fit._batches_that_stepped if fit else None
            if step is None or step != tally.step:
                tally.step, tally.microbatches = step, {}
            # Of several calls in one batch the last counts, as for Lightning.
            microbatch = fit.batch_progress.total.ready if fit else 0
            tally.microbatches[microbatch] = value.detach(), self._batch_size

    def ending_step(self, trainer: Any) -> int | None:
        """At the end of a training batch: its step, unless more microbatches are to come."""
        with self._or_give_up():
            if not trainer.fit_loop._should_accumulate():
                return int(trainer.fit_loop.epoch_loop._batches_that_stepped)
        return None

    def read(self, trainer: Any, metrics: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """The metrics under their reducers, and whether they are of one batch."""
        # What is logged per evaluation batch has a step counter of its own, and no epoch.
        is_of_batch = "epoch" not in metrics
        known = {}
        with self._or_give_up():
            connector = trainer._logger_connector
            is_of_batch = connector._first_loop_iter is not None
            if next(callers(type(connector)), None) is None:
                # The script or a callback has called the logger itself.
                return dict(metrics), is_of_batch
            if not self._problem:
                known = _with_reducers(trainer, metrics, is_of_batch)
        accumulates = trainer.training and trainer.accumulate_grad_batches > 1
        if trainer.world_size == 1 and not accumulates:
            return dict(metrics) | known, is_of_batch
        error = InvalidData(self._problem or "Lightning no longer has this rank's own value")
        rest = {key: value if key == "epoch" else error for key, value in metrics.items()}
        return rest | known, is_of_batch


def _size_of(batch: Any) -> int | None:
    """The length of its first tensor, as Lightning takes it for an epoch's mean."""
    if isinstance(batch, torch.Tensor):
        return batch.size(0) if batch.ndim else 1
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    sizes = map(_size_of, parts if isinstance(parts, (list, tuple)) else ())
    return next((size for size in sizes if size is not None), None)


def _is_synced_in_subgroup(result: Any) -> bool:
    sync = result.meta.sync
    has_group = sync.should and hasattr(sync.group, "size")
    return bool(has_group and sync.group.size() < torch.distributed.get_world_size())


def _with_reducers(trainer: Any, metrics: Mapping[str, Any], is_of_batch: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for result in (trainer._results or {}).values():
        meta = result.meta
        name = trainer._results._forked_name(result, is_of_batch)[1]
        is_due = meta.logger and (meta.on_step if is_of_batch else meta.on_epoch)
        if name not in metrics or not is_due or result.has_reset:
            continue
        is_of_rank_zero = meta.sync.rank_zero_only or _is_synced_in_subgroup(result)
        if is_of_rank_zero and not trainer.is_global_zero:
            values[name] = None
        elif is_of_batch:
            values[name] = _of_step(result)
        elif is_of_rank_zero or not result.is_tensor:
            # TorchMetrics has joined the ranks of an epoch itself.
            values[name] = metrics[name]
        else:
            values[name] = _of_epoch(result)
    return values


def _of_step(result: Any) -> Any:
    microbatches = result.gatherd_tally.microbatches.values()
    own = [float(value) for value, _ in microbatches]
    if result.is_tensor and not result.meta.is_mean_reduction:
        return _REDUCERS[result.meta.reduce_fx.__name__](own)
    return _metrics.mean(own, weight=[size for _, size in microbatches])


def _of_epoch(result: Any) -> Any:
    own, samples = float(result.value.detach()), result.gatherd_tally.samples_of_epoch
    if not result.meta.is_mean_reduction:
        return _REDUCERS[result.meta.reduce_fx.__name__](own)
    return _metrics.mean(own / (samples or 1), weight=samples)
