"""Keeps the activations of those forward passes that add to an optimizer step's gradients."""

from collections.abc import Callable
from typing import Any

import torch

from .._metrics import Accumulator


class Passes:
    """The activations of one optimizer step's forward passes, in batches of layers."""

    def __init__(self) -> None:
        # By whether the model was in training mode, and by batch.
        self._before_backward: dict[tuple[bool, int], Accumulator] = {}
        self._in_gradients: dict[tuple[bool, int], Accumulator] = {}

    def add(self, training: bool, batch: int, metrics: dict[str, Any]) -> None:
        if (accumulator := self._before_backward.get((training, batch))) is None:
            accumulator = self._before_backward[training, batch] = Accumulator()
        accumulator.add(metrics)

    def note_backward(self) -> None:
        for key, accumulator in self._before_backward.items():
            if self._in_gradients.setdefault(key, accumulator) is not accumulator:
                self._in_gradients[key].add(accumulator)
        self._before_backward = {}

    def note_gradients_cleared(self) -> None:
        """As when a loss scaler skips a step."""
        self._in_gradients = {}

    def take(self) -> list[Accumulator]:
        self.note_backward()
        taken, self._in_gradients = self._in_gradients, {}
        # Passes in evaluation mode count only for a model that is trained in it.
        mode = any(training for training, _ in taken)
        return [accumulator for (training, _), accumulator in taken.items() if training == mode]


class ZeroGradHook:
    """Stands in for the `zero_grad` of one model or optimizer, which has no hook of its own."""

    def __init__(self, owner: Any, on_call: Callable[[], None]) -> None:
        self._owner, self._on_call = owner, on_call
        self._replaced = vars(owner).get("zero_grad")
        self._zero_grad = owner.zero_grad
        vars(owner)["zero_grad"] = self

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._on_call()
        return self._zero_grad(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the owner gets its own method."""
        return getattr, (self._owner, "zero_grad")

    def remove(self) -> None:
        members = vars(self._owner)
        if members.get("zero_grad") is self:
            del members["zero_grad"]
            if self._replaced is not None:
                members["zero_grad"] = self._replaced
