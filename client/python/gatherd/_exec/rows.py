"""Turns the optimizers' steps into the rows of the phase `auto`.

The *leader* is the optimizer whose steps are counted: the first to step. The steps that others
make before its next one belong to its row, as a GAN's generator's do. If the leader has stopped
stepping, as in a second `fit`, another becomes the leader, with its own count.
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from .._metrics import Accumulator
from . import optimizers, rank
from .optimizers import Known

# An optimizer that steps so often between two steps of the leader becomes the leader.
_MOST_STEPS_IN_A_ROW = 32


@dataclass
class Update:
    """One call of an optimizer's `step`, with what led up to it."""

    optimizer: Known
    time: float
    loss: Any
    grad_norm: Any
    lr: Any
    was_skipped: bool = False
    #: The optimizer's count before this step, if it has just been restored.
    count: int | None = None
    watched: list[Accumulator] = field(default_factory=list)


@dataclass
class _Count:
    #: None until the chief has said where the run has ended.
    first: int | None
    made: int = 0


class Rows:
    def __init__(self) -> None:
        self._counts: weakref.WeakKeyDictionary[Known, _Count] = weakref.WeakKeyDictionary()
        self._leader: Known | None = None
        self._leader_stepped = 0.0
        # The row that waits for other optimizers' losses, and their steps since it.
        self._open: tuple[int, dict[str, Any], list[Accumulator]] | None = None
        self._following: list[tuple[Update, int | None]] = []
        self._steps_since: Counter[Known] = Counter()
        self._most_steps_since = 1

    def add(self, update: Update) -> None:
        self._file(update, self._number(update))

    def finish(self) -> None:
        for other, steps in self._steps_since.most_common(1):
            if steps > self._most_steps_since:
                self._pass_lead_to(other)
        self._close_row()

    def _number(self, update: Update) -> int | None:
        """None for a step that gets no row."""
        known = update.optimizer
        if update.count is not None:
            self._counts[known] = _Count(update.count)
        elif known not in self._counts:
            self._counts[known] = _Count(None if known.is_restored_with_no_count else 0)
        count = self._counts[known]
        if count.first is None:
            count.first = rank.step_after_earlier_attempts()
        if update.was_skipped:
            return None
        count.made += 1
        return None if count.first is None else count.first + count.made - 1

    def _file(self, update: Update, step: int | None) -> None:
        known, leader = update.optimizer, self._leader
        if leader is None or known is leader:
            return self._lead(update, step)
        if not update.was_skipped:
            known.has_no_own_loss = update.loss is None
        self._following.append((update, step))
        self._steps_since[known] += 1
        is_successor = leader.optimizer() is None or known.created > self._leader_stepped
        if is_successor or self._steps_since[known] >= _MOST_STEPS_IN_A_ROW:
            self._pass_lead_to(known)
        elif self._open and not optimizers.may_another_have_a_loss(leader):
            self._write_open_row()

    def _lead(self, update: Update, step: int | None) -> None:
        self._close_row()
        known = update.optimizer
        began = max(self._leader_stepped, known.ready)
        self._leader, self._leader_stepped = known, update.time
        if step is None:
            return
        values = {"loss": update.loss, "grad_norm": update.grad_norm, "lr": update.lr}
        values["step_seconds"] = update.time - began if update.time > began else None
        self._open = step, values, update.watched
        if not optimizers.may_another_have_a_loss(known):
            self._write_open_row()

    def _pass_lead_to(self, known: Known) -> None:
        start = next(i for i, (one, _) in enumerate(self._following) if one.optimizer is known)
        self._following, later = self._following[:start], self._following[start:]
        self._steps_since.clear()
        self._close_row()
        self._leader = known
        for update, step in later:
            self._file(update, step)

    def _close_row(self) -> None:
        self._write_open_row()
        if self._following:
            self._most_steps_since = max([self._most_steps_since, *self._steps_since.values()])
            self._following.clear()
            self._steps_since.clear()

    def _write_open_row(self) -> None:
        if self._open is None:
            return
        (step, values, watched), self._open = self._open, None
        for update, _ in self._following:
            if update.loss is not None and not update.was_skipped:
                values["loss"] = update.loss + (0 if values["loss"] is None else values["loss"])
            if values["grad_norm"] is None and not update.was_skipped:
                values["grad_norm"] = update.grad_norm
            watched += update.watched
        if worker := rank.worker():
            for batch in watched:
                worker._log(batch, step, "auto", False, None)
            metrics = {key: value for key, value in values.items() if value is not None}
            # A strict worker would refuse the step again after a rollback by one.
            worker._log(metrics, step, "auto", not worker._is_strict, None)
