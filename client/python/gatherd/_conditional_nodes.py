"""Knows when PyTorch captures the body of a CUDA graph's conditional node.

CUDA allows no events there, and an accumulator needs them. It says so only once the whole graph
has been captured, and has no call that tells such a body from a graph.
"""

import functools
import sys
import threading
from typing import Any

from ._errors import InvalidData

_DEPTH_CHANGES = {
    "begin_capture_to_if_node": 1,
    "begin_capture_to_while_node": 1,
    "end_capture_to_conditional_node": -1,
}


class _Thread(threading.local):
    depth = 0


_thread = _Thread()


def follow() -> None:
    if graph := getattr(sys.modules.get("torch.cuda.graphs"), "CUDAGraph", None):
        for name in _DEPTH_CHANGES:
            _follow(graph, name)


@functools.cache
def _follow(graph: type, name: str) -> None:
    if (original := getattr(graph, name, None)) is None:
        return

    @functools.wraps(original)
    def method(*arguments: Any, **options: Any) -> Any:
        try:
            result = original(*arguments, **options)
        except BaseException:
            _thread.depth = 0
            raise
        _thread.depth = max(0, _thread.depth + _DEPTH_CHANGES[name])
        return result

    setattr(graph, name, method)


def require_outside() -> None:
    if _thread.depth:
        raise InvalidData(
            "a conditional node of a CUDA graph is being captured; add after it, with its "
            "condition as where="
        )
