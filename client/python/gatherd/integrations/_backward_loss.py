"""A rank's own loss: the sum of the scalars that `backward` is called on during a step.

It only reads them, on their device, so it neither waits for a GPU nor changes the training.
"""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from .. import _metrics, _native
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


class BackwardLoss:
    """Adds up what the calling thread gives to `backward` between `begin` and `end`.

    Each of the `sources` has a `backward`. One is `torch.autograd`, where the factor of PyTorch's
    loss scaler is taken out again. Another is a framework's class, which gets the loss before any
    scaler does. Of those that were called during a step, the first in this order counts.

    What went into a step that PyTorch's scaler skips is forgotten.
    """

    def __init__(self, *sources: Any) -> None:
        self._sources = sources
        self._has_failed = False
        self._forget()
        with self._or_give_up():
            _wrap_scalers_step()
            for source in sources:
                _wrap_backward(source)
            # FSDP's scaler has a `scale` of its own.
            for kind in (GradScaler, *GradScaler.__subclasses__()):
                if torch.autograd in sources and "scale" in vars(kind):
                    _wrap_scale(kind)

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
        self._scaler: GradScaler | None = None
        self._was_applied: torch.Tensor | None = None

    @contextmanager
    def _or_give_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_failed = True
            self._forget()
            _thread.listeners.discard(self)
            _native.warn(f"stopped recording the loss that backward gets: {error!a}")

    def _note_backward(self, source: Any, given: Any) -> None:
        if source not in self._sources:
            return
        self._calls[source] += 1
        for loss in given if isinstance(given, (list, tuple)) else [given]:
            if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
                continue
            # A copy, as the script or a CUDA graph may write over its own.
            dtype = torch.promote_types(loss.dtype, torch.float32)
            own = loss.detach().reshape(()).to(dtype, copy=True)
            if source is torch.autograd and self._scaler is not None:
                # `get_scale` would wait for the device.
                own /= self._scaler.scale(torch.ones_like(own))
            self._totals[source] = self._totals[source] + own if source in self._totals else own

    def _note_scaler(self, scaler: GradScaler) -> None:
        if scaler.is_enabled():
            self._scaler = scaler

    def _note_optimizer(self, optimizer: Any) -> None:
        if (overflows := getattr(optimizer, "found_inf", None)) is not None:
            is_fine = overflows.reshape(()) == 0
            earlier = self._was_applied
            self._was_applied = is_fine if earlier is None else earlier & is_fine


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _tell(method: Callable[..., None], *arguments: Any) -> None:
    for listener in list(_thread.listeners):
        with listener._or_give_up():
            method(listener, *arguments)


def _replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The compiler leaves the wrapper alone, and treats what it calls as it did before."""
    wrapper = functools.wraps(getattr(owner, name))(wrapper)
    setattr(owner, name, torch.compiler.disable(wrapper, recursive=False))  # type: ignore[no-untyped-call]


@functools.cache
def _wrap_backward(source: Any) -> None:
    original = source.backward
    position = int(isinstance(source, type))
    name = list(inspect.signature(original).parameters)[position]

    def backward(*args: Any, **kwargs: Any) -> Any:
        if _thread.is_in_backward or not _thread.listeners:
            return original(*args, **kwargs)
        given = args[position] if len(args) > position else kwargs.get(name)
        _tell(BackwardLoss._note_backward, source, given)
        _thread.is_in_backward = True
        try:
            return original(*args, **kwargs)
        finally:
            _thread.is_in_backward = False

    _replace(source, "backward", backward)


@functools.cache
def _wrap_scale(kind: type[GradScaler]) -> None:
    original = kind.scale

    def scale(self: GradScaler, *args: Any, **kwargs: Any) -> Any:
        _tell(BackwardLoss._note_scaler, self)
        return original(self, *args, **kwargs)

    _replace(kind, "scale", scale)


@functools.cache
def _wrap_scalers_step() -> None:
    original = GradScaler.step

    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not _thread.listeners or not self.is_enabled():
            return original(self, optimizer, *args, **kwargs)
        inner = innermost(optimizer)
        is_skipped = False

        def before_step(*_: Any) -> None:
            nonlocal is_skipped
            is_skipped = False
            _tell(BackwardLoss._note_optimizer, optimizer)

        with ExitStack() as hook:
            # An optimizer that takes no hooks is taken to step.
            with suppress(AttributeError):
                hook.enter_context(inner.register_step_pre_hook(before_step))
                is_skipped = True
            result = original(self, optimizer, *args, **kwargs)
        if is_skipped:
            _tell(BackwardLoss._forget)
        return result

    _replace(GradScaler, "step", step)
