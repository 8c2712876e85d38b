"""MLflow: its functions, and the methods of its client, which Lightning's logger uses."""

import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from .. import rank
from ..early.observing import Observation
from .filing import Nesting, Phases, numbers_in

_phases = Phases("mlflow")
_nesting = Nesting()


def _file(
    run_id: str | None,
    metrics: Iterable[tuple[Mapping[str, Any], Any]] = (),
    params: Mapping[str, Any] | None = None,
) -> Observation:
    """`metrics` has pairs of values and their step."""
    with _nesting.call() as is_outermost:
        yield
    # MLflow logs the machine's figures by itself, on a thread of its own.
    if not is_outermost or "SystemMetrics" in threading.current_thread().name:
        return
    if params:
        rank.add_config(params)
    for values, step in metrics:
        run_id = run_id or sys.modules["mlflow"].active_run().info.run_id
        _phases.log(str(run_id), numbers_in(values), step)


def on_log_metric(
    key: str,
    value: Any,
    step: Any = None,
    synchronous: Any = None,
    timestamp: Any = None,
    run_id: str | None = None,
    *_: Any,
    **__: Any,
) -> Observation:
    return _file(run_id, [({key: value}, step)])


def on_log_metrics(
    metrics: Any,
    step: Any = None,
    synchronous: Any = None,
    run_id: str | None = None,
    *_: Any,
    **__: Any,
) -> Observation:
    return _file(run_id, [(metrics, step)])


def on_log_param(key: str, value: Any, *_: Any, **__: Any) -> Observation:
    return _file(None, params={key: value})


def on_log_params(params: Any, *_: Any, **__: Any) -> Observation:
    return _file(None, params=params)


def on_clients_log_metric(
    client: Any,
    run_id: str,
    key: str,
    value: Any,
    timestamp: Any = None,
    step: Any = None,
    *_: Any,
    **__: Any,
) -> Observation:
    return _file(run_id, [({key: value}, step)])


def on_clients_log_param(
    client: Any, run_id: str, key: str, value: Any, *_: Any, **__: Any
) -> Observation:
    return _file(run_id, params={key: value})


def on_clients_log_batch(
    client: Any, run_id: str, metrics: Any = (), params: Any = (), *_: Any, **__: Any
) -> Observation:
    pairs = (({metric.key: metric.value}, metric.step) for metric in metrics)
    return _file(run_id, pairs, {param.key: param.value for param in params})
