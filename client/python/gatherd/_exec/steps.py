"""Collects what happens from one optimizer's step to the next, without waiting for the GPU."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from .. import _host
from .._optimizers import innermost
from ..integrations import _backward_loss
from . import optimizers, rank, watching
from .early.observing import Observation
from .grad_norm import metric_of_norm
from .rows import Rows, Update


class _Training:
    """One thread's. The others are left out, since their losses would be added to its own."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.loss = _backward_loss.BackwardLoss(
            _backward_loss.RETURNED, torch.autograd, is_told=True
        )
        self.loss.begin()
        self.has_run_backward = False
        self.grad_norm: Any = None
        self.is_in_step = False
        #: Those that have stepped inside a scaler's or a framework's step. None outside of one.
        self.stepped_within: set[optimizers.Known] | None = None
        self._rows = Rows()
        # Each with a test of whether the device has said yet if it was applied.
        self._unsettled: deque[tuple[Update, Callable[[bool], bool]]] = deque()

    def end_step(self, known: optimizers.Known, lr: Any, overflows: Any) -> None:
        """`overflows` is True for a step that was skipped, or a tensor if only the device knows."""
        loss = self.loss.end()
        self.loss.begin()
        update = Update(known, time.monotonic(), loss and loss.total, self.grad_norm, lr)
        update.count, known.restored_count = known.restored_count, None
        update.watched = watching.take()
        self.grad_norm, self.has_run_backward, known.has_stepped = None, False, True
        if isinstance(overflows, torch.Tensor):
            self._unsettled.append((update, _fetch(overflows, update)))
        else:
            update.was_skipped = bool(overflows)
            self._unsettled.append((update, lambda may_wait: True))
        self._settle(may_wait=False)

    def _settle(self, *, may_wait: bool) -> None:
        while self._unsettled and self._unsettled[0][1](may_wait):
            self._rows.add(self._unsettled.popleft()[0])

    def finish(self, has_failed: bool) -> None:
        # The GPU of a rank that has failed may never get there.
        self._settle(may_wait=not has_failed)
        self._rows.finish()


def _fetch(overflows: torch.Tensor, update: Update) -> Callable[[bool], bool]:
    """A fused optimizer skips a step on the device, and later steps' numbers depend on that."""
    on_host = overflows.to("cpu", non_blocking=overflows.is_cuda, copy=True)
    copied = (
        torch.cuda.current_stream(overflows.device).record_event() if overflows.is_cuda else None
    )

    def settle(may_wait: bool) -> bool:
        if copied and may_wait:
            copied.synchronize()
        if copied and not copied.query():
            return False
        update.was_skipped = bool(on_host.any())
        return True

    return settle


_training: _Training | None = None


def _own_training() -> _Training | None:
    global _training
    # What is captured now runs later, unseen, and our own kernels must stay out of the graph.
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
        return None
    if _training and _training.thread == threading.get_ident():
        return _training
    if _training and _training.thread in sys._current_frames():
        return None
    _finish(False)
    _training = _Training()
    return _training


def _finish(has_failed: bool) -> None:
    if _training:
        _training.finish(has_failed)


def _forget_parent() -> None:
    global _training
    _training = None


_host.before_close.append(_finish)
os.register_at_fork(after_in_child=_forget_parent)


def on_backward(*args: Any, **kwargs: Any) -> Observation | None:
    if training := _own_training():
        training.has_run_backward = True
        return _backward_loss.on_autograds_backward(*args, **kwargs)
    return None


def on_engines_backward(*_: Any, **__: Any) -> Observation | None:
    """DeepSpeed's returns the loss as a share of its step, and without the scaler's factor."""
    if training := _own_training():
        training.has_run_backward = True
        return _backward_loss.on_backward_that_returns_the_loss()
    return None


def on_scale(scaler: Any, *_: Any, **__: Any) -> None:
    if _own_training():
        _backward_loss.on_scale(scaler)


def _around_steps(optimizer: Any) -> Observation:
    """For a call that skips the optimizer's step, makes it, or makes one for each of its groups."""
    training = _own_training()
    if not training or training.is_in_step or training.stepped_within is not None:
        return
    stepped: set[optimizers.Known] = set()
    training.stepped_within = stepped
    try:
        yield
    finally:
        training.stepped_within = None
    if not stepped and isinstance(optimizer := innermost(optimizer), torch.optim.Optimizer):
        training.end_step(_prepared(optimizer), None, True)


def on_scalers_step(scaler: Any, optimizer: Any, *_: Any, **__: Any) -> Observation | None:
    if not _own_training() or not scaler.is_enabled():
        return None
    _backward_loss.before_scalers_step(scaler)
    return _around_steps(optimizer)


def on_deepspeeds_step(engine: Any, *_: Any, **__: Any) -> Observation:
    return _around_steps(engine.optimizer)


def on_megatrons_step(optimizer: Any, *_: Any, **__: Any) -> Observation:
    return _around_steps(next(iter(getattr(optimizer, "chained_optimizers", ())), optimizer))


def on_clip(*_: Any, **__: Any) -> Observation:
    if training := _own_training():
        training.grad_norm = metric_of_norm((yield))


def _prepared(optimizer: Any) -> optimizers.Known:
    known = optimizers.known(optimizer)
    if not known.has_stepped and known.restored_count is None:
        # It may have been unpickled, or filled in place.
        known.restored_count = optimizers.count_of(optimizer, may_wait=False)
    return known


def on_step(optimizer: Any, *_: Any, **__: Any) -> Observation:
    if not (training := _own_training()):
        return
    if training.is_in_step:
        optimizers.known(optimizer).has_no_own_loss = True
        return
    if (stepped := training.stepped_within) is not None:
        if optimizers.known(optimizer) in stepped:
            return
        stepped.add(optimizers.known(optimizer))
    lr = optimizer.param_groups[0].get("lr") if optimizer.param_groups else None
    is_without_effect = not training.has_run_backward and _is_zero_on_host(lr)
    known = None if is_without_effect and not optimizer.state else _prepared(optimizer)
    if isinstance(lr, torch.Tensor):
        lr = lr.detach().clone()
    if known:
        rank.connect_alone(trains=True)
        watching.confirm(optimizer)
    overflows = vars(optimizer).get("found_inf")
    training.is_in_step = True
    try:
        yield
    finally:
        training.is_in_step = False
    # PyTorch's distributed checkpoints make such a step, only so that the optimizer has a state.
    if known is None and not training.has_run_backward:
        return
    training.end_step(known or optimizers.known(optimizer), lr, overflows)


def _is_zero_on_host(lr: Any) -> bool:
    return getattr(lr, "is_cpu", True) and bool(lr == 0)
