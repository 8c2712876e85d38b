"""PyTorch's `SummaryWriter`, and tensorboardX's."""

import os
from collections.abc import Mapping
from typing import Any

from .. import rank
from ..early.observing import Observation
from .filing import Nesting, Phases, numbers_in

_phases = Phases("tensorboard")
_nesting = Nesting()


def _file(writer: Any, values: Mapping[str, Any], step: Any) -> Observation:
    with _nesting.call() as is_outermost:
        yield
    if is_outermost:
        # A writer that is made anew for each epoch goes on with the same curves.
        directory = getattr(writer, "log_dir", None) or getattr(writer, "logdir", None)
        _phases.log(os.fspath(directory or ""), numbers_in(values), step)


def on_scalar(
    writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any
) -> Observation:
    return _file(writer, {tag: scalar_value}, global_step)


def on_scalars(
    writer: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, *_: Any, **__: Any
) -> Observation:
    return _file(writer, {main_tag: tag_scalar_dict}, global_step)


def on_add_hparams(*_: Any, **__: Any) -> Observation:
    """It makes a writer of its own for its metrics."""
    with _nesting.call():
        yield


def on_hparams(hparam_dict: Any = None, *_: Any, **__: Any) -> Observation:
    """`add_hparams` calls this function, and so does Lightning's logger."""
    yield
    rank.add_config(hparam_dict or {})
