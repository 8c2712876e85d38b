"""A rank's own loss: the sum of the scalars that `backward` is called on during a step.

It only reads them, on their device, so it neither waits for a GPU nor changes the training.
"""

from __future__ import annotations

import functools
import inspect
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from .. import _metrics, _native
from .._exec.early.observing import Observation, Observer, hide_from_compiler, observed
from .._optimizers import innermost


@dataclass
class StepLoss:
    total: torch.Tensor
    #: How many calls of `backward` went into it.
    calls: int
    #: False, on the device, if a fused optimizer has skipped the step there. None means true.
    was_applied: torch.Tensor | None

    def mean(self, weight: Any = None) -> _native.Metric:
        """Its mean over the ranks."""
        return _metrics.mean(self.total, weight=weight, where=self.was_applied)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.listeners: weakref.WeakSet[BackwardLoss] = weakref.WeakSet()
        # One `backward` calls another: a framework's calls PyTorch's, as does a checkpointed layer.
        self.is_in_backward = False


_thread = _Thread()
#: A source for `on_backward_that_returns_the_loss`.
RETURNED = object()
Scale = Callable[[torch.Tensor], torch.Tensor]


class BackwardLoss:
    """Adds up what the calling thread gives to `backward` between `begin` and `end`.

    Each of the `sources` has a `backward`. One is `torch.autograd`, where the factor of PyTorch's
    loss scaler is taken out again. Another is a framework's class, which gets the loss before any
    scaler does. Of those that were called during a step, the first in this order counts.

    What went into a step that PyTorch's scaler skips is forgotten.

    One that `is_told` wraps nothing: its owner calls this module's observers.
    """

    def __init__(self, *sources: Any, is_told: bool = False) -> None:
        self._sources = sources
        self._has_failed = False
        self._forget()
        try:
            for source in () if is_told else sources:
                _observe_calls(source)
        except Exception as error:
            self._give_up(error)

    @property
    def has_begun(self) -> bool:
        return self in _thread.listeners

    def begin(self) -> None:
        self._forget()
        if not self._has_failed:
            _thread.listeners.add(self)

    def end(self) -> StepLoss | None:
        """None if the step has no loss."""
        _thread.listeners.discard(self)
        loss = None
        if source := next((one for one in self._sources if one in self._totals), None):
            loss = StepLoss(self._totals[source], self._calls[source], self._was_applied)
        self._forget()
        return loss

    def _forget(self) -> None:
        self._totals: dict[Any, torch.Tensor] = {}
        self._calls: Counter[Any] = Counter()
        self._scale: Scale | None = None
        self._was_applied: torch.Tensor | None = None

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        self._forget()
        _thread.listeners.discard(self)
        _warn(error)

    def _note_backward(self, source: Any, given: Any, gradients: Any) -> None:
        if source not in self._sources:
            return
        self._calls[source] += 1
        for loss in given if isinstance(given, (list, tuple)) else [given]:
            if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
                continue
            # A pipeline's earlier stage gives its output, with the next stage's gradient.
            if loss.ndim > 1 and gradients is not None:
                continue
            own = _own_copy(loss)
            if source is torch.autograd and self._scale is not None:
                own = _unscaled(own, self._scale)
            self._totals[source] = self._totals[source] + own if source in self._totals else own

    def _note_scale(self, scale: Scale) -> None:
        self._scale = scale

    def _note_scalers_step(self, scaler: GradScaler) -> None:
        """`scale` is not seen where it is a part of a compiled graph."""
        if self._scale is None and torch.autograd in self._totals:
            self._totals[torch.autograd] = _unscaled(self._totals[torch.autograd], scaler.scale)
        self._scale = scaler.scale

    def _note_optimizer(self, optimizer: Any) -> None:
        if (overflows := getattr(optimizer, "found_inf", None)) is not None:
            is_fine = overflows.reshape(()) == 0
            earlier = self._was_applied
            self._was_applied = is_fine if earlier is None else earlier & is_fine


def _own_copy(loss: torch.Tensor) -> torch.Tensor:
    """The script or a CUDA graph may write over its own. To add DTensors could communicate."""
    own = loss.detach()
    if hasattr(own, "placements"):
        sizes = zip(own.device_mesh.shape, own.placements, strict=True)  # type: ignore[attr-defined]
        # So that the mean over the ranks is the sum of their parts.
        parts = math.prod(size for size, placement in sizes if placement.is_partial("sum"))
        own = own._local_tensor * parts  # type: ignore[attr-defined]
    if own.ndim:
        own = own.reshape(())
    return own.to(torch.promote_types(own.dtype, torch.float32), copy=True)


def _unscaled(loss: torch.Tensor, scale: Scale) -> torch.Tensor:
    # To ask for the factor as a number would wait for the device.
    return loss / scale(torch.ones_like(loss)).reshape(())


def _tell(method: Callable[..., None], *arguments: Any) -> None:
    for listener in list(_thread.listeners):
        try:
            method(listener, *arguments)
        except Exception as error:
            listener._give_up(error)


def _on_backward(source: Any, given: Any, gradients: Any = None) -> Observation:
    if _thread.is_in_backward:
        return
    if source is not RETURNED:
        _tell(BackwardLoss._note_backward, source, given, gradients)
    _thread.is_in_backward = True
    try:
        returned = yield
    finally:
        _thread.is_in_backward = False
    if source is RETURNED:
        _tell(BackwardLoss._note_backward, source, returned, None)


def on_autograds_backward(
    tensors: Any = None, grad_tensors: Any = None, *_: Any, **__: Any
) -> Observation:
    return _on_backward(torch.autograd, tensors, grad_tensors)


def on_backward_that_returns_the_loss() -> Observation:
    return _on_backward(RETURNED, None)


def on_scale(scaler: Any, *_: Any, **__: Any) -> None:
    """For PyTorch's `scale`, and the `scale_loss` of DeepSpeed and Megatron."""
    if not isinstance(scaler, GradScaler):
        _tell(BackwardLoss._note_scale, scaler.scale_loss)
    elif scaler.is_enabled():
        _tell(BackwardLoss._note_scale, scaler.scale)


def before_scalers_step(scaler: GradScaler) -> None:
    _tell(BackwardLoss._note_scalers_step, scaler)


def _on_scalers_step(scaler: GradScaler, optimizer: Any, *_: Any, **__: Any) -> Observation:
    if not _thread.listeners or not scaler.is_enabled():
        return
    before_scalers_step(scaler)
    is_skipped = False

    def before_step(*_: Any) -> None:
        nonlocal is_skipped
        is_skipped = False
        _tell(BackwardLoss._note_optimizer, optimizer)

    with ExitStack() as hook:
        # An optimizer that takes no hooks is taken to step.
        with suppress(AttributeError):
            untraced = torch.compiler.disable(before_step)  # type: ignore[no-untyped-call]
            hook.enter_context(innermost(optimizer).register_step_pre_hook(untraced))
            is_skipped = True
        yield
    if is_skipped:
        _tell(BackwardLoss._forget)


def _warn(error: Exception) -> None:
    _native.warn(f"stopped recording the loss that backward gets: {error!a}")


@functools.cache
def _observe(owner: Any, name: str, observer: Observer) -> None:
    hide_from_compiler(torch)
    setattr(owner, name, observed(getattr(owner, name), observer, _warn))


@functools.cache
def _frameworks_observer(source: type[Any]) -> Observer:
    name = list(inspect.signature(source.backward).parameters)[1]

    def observer(framework: Any, *args: Any, **kwargs: Any) -> Observation:
        return _on_backward(source, args[0] if args else kwargs.get(name))

    return observer


def _observe_calls(source: Any) -> None:
    _observe(GradScaler, "step", _on_scalers_step)
    if source is not torch.autograd:
        return _observe(source, "backward", _frameworks_observer(source))
    _observe(source, "backward", on_autograds_backward)
    # FSDP's scaler has a `scale` of its own.
    for kind in (GradScaler, *GradScaler.__subclasses__()):
        if "scale" in vars(kind):
            _observe(kind, "scale", on_scale)
