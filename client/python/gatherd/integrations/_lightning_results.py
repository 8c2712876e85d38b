"""Finds out what `self.log` was told. Lightning gives a logger only each rank's finished number.

All that reads Lightning's private state is here.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from .. import _metrics
from .._errors import warn

_REDUCERS = {"sum": _metrics.sum, "min": _metrics.min, "max": _metrics.max}


class Results:
    def __init__(self, trainer: Any) -> None:
        self._is_readable = True
        try:
            fit = trainer.fit_loop.epoch_loop
            for loop in (fit, fit.val_loop, trainer.validate_loop, trainer.test_loop):
                update = type(loop._results).update_metrics
                loop._results.update_metrics = partial(_update_and_tally, update, loop._results)
        except AttributeError as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._is_readable = False
        warn(
            f"GatherdLogger cannot read this version of Lightning ({error}). batch_size and "
            "reduce_fx no longer count, and a row has the plain mean over the ranks; pass "
            "sync_dist=True, or log through logger.worker"
        )

    def read(self, trainer: Any, metrics: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """The metrics under their reducers, and whether they are of one batch."""
        if self._is_readable:
            try:
                is_of_batch = trainer._logger_connector._first_loop_iter is not None
                return _with_reducers(trainer, metrics, is_of_batch), is_of_batch
            except (AttributeError, TypeError) as error:
                self._give_up(error)
        # What is logged per evaluation batch has a step counter of its own, and no epoch.
        return dict(metrics), "epoch" not in metrics


def _update_and_tally(update: Any, results: Any, key: str, value: Any, batch_size: int) -> None:
    """Lightning keeps no size of a batch, and `sync_dist` overwrites this rank's total of them."""
    result = results[key]
    is_reset = getattr(result, "has_reset", False)
    _, _, samples = (None, 0, 0) if is_reset else getattr(result, "gatherd_tally", (None, 0, 0))
    own = value.detach() if getattr(result, "is_tensor", False) else None
    result.gatherd_tally = (own, batch_size, samples + batch_size)
    update(results, key, value, batch_size)


def _with_reducers(trainer: Any, metrics: Mapping[str, Any], is_of_batch: bool) -> dict[str, Any]:
    values = dict(metrics)
    for result in (trainer._results or {}).values():
        meta = result.meta
        name = trainer._results._forked_name(result, is_of_batch)[1]
        is_due = meta.logger and (meta.on_step if is_of_batch else meta.on_epoch)
        if name not in metrics or not is_due or result.has_reset:
            continue
        if meta.sync.rank_zero_only or (
            meta.sync.should and _is_subgroup(meta.sync.group, trainer)
        ):
            values[name] = metrics[name] if trainer.is_global_zero else None
        else:
            values[name] = _of_this_rank(result, metrics[name], is_of_batch)
    return values


def _is_subgroup(group: Any, trainer: Any) -> bool:
    return hasattr(group, "size") and group.size() < trainer.world_size


def _of_this_rank(result: Any, finished: Any, is_of_batch: bool) -> Any:
    last, batch_size, samples = result.gatherd_tally
    if not result.is_tensor:
        # TorchMetrics has joined the ranks of an epoch itself.
        return _metrics.mean(finished, weight=batch_size) if is_of_batch else finished
    own = float(last if is_of_batch else result.value.detach())
    if not result.meta.is_mean_reduction:
        return _REDUCERS[result.meta.reduce_fx.__name__](own)
    if is_of_batch:
        return _metrics.mean(own, weight=batch_size)
    return _metrics.mean(own / (samples or 1), weight=samples)
