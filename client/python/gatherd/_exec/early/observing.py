"""Wraps a library's function so that its calls can be seen, and nothing about them changes.

An observer is a generator that takes the call's arguments. It runs up to its `yield` before the
call, and gets the result from that `yield`. If the call raises, the generator is closed.

`torch.compile` traces through the wrapper as if it were not there, so no graph breaks. A call that
becomes a part of a graph is therefore not seen.
"""

import functools
from collections.abc import Callable, Generator
from typing import Any

Observation = Generator[None, Any, None]
Observer = Callable[..., Observation | None]
OnError = Callable[[Exception], None]


def _is_compiling() -> bool:
    return False


def _set_frame_compiler(compiler: Any) -> Any:
    return None


class _Hook:
    def __init__(self, observer: Observer, on_error: OnError) -> None:
        self._observer: Observer | None = observer
        self._on_error = on_error

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Observation | None:
        compiler = _set_frame_compiler(None)
        try:
            if self._observer and (observation := self._observer(*args, **kwargs)):
                next(observation)
                return observation
        except Exception as error:
            self._stop_unless_done(error)
        finally:
            _set_frame_compiler(compiler)
        return None

    def end(self, observation: Observation, result: Any, has_raised: bool) -> None:
        compiler = _set_frame_compiler(None)
        try:
            if has_raised:
                observation.close()
            else:
                observation.send(result)
        except Exception as error:
            self._stop_unless_done(error)
        finally:
            _set_frame_compiler(compiler)

    def _stop_unless_done(self, error: Exception) -> None:
        if self._observer and not isinstance(error, StopIteration):
            self._observer = None
            self._on_error(error)


def observed(original: Callable[..., Any], observer: Observer, on_error: OnError) -> Any:
    """The observer's first error goes to `on_error`, and it is then called no more."""
    hook = _Hook(observer, on_error)

    @functools.wraps(original)
    def observed_call(*args: Any, **kwargs: Any) -> Any:
        observation = None if _is_compiling() else hook.begin(args, kwargs)
        if observation is None:
            return original(*args, **kwargs)
        result, has_raised = None, True
        try:
            result, has_raised = original(*args, **kwargs), False
        finally:
            hook.end(observation, result, has_raised)
        return result

    return observed_call


def hide_from_compiler(torch: Any) -> None:
    """Where a graph breaks anyway, the compiler must not begin a new one in these functions.

    `torch.compiler.disable` would break graphs that are whole, and takes a second to import.
    """
    global _is_compiling, _set_frame_compiler
    frames = torch._C._dynamo.eval_frame
    _is_compiling, _set_frame_compiler = torch.compiler.is_compiling, frames.set_eval_frame
    constants = observed.__code__.co_consts
    [wrapper] = (one for one in constants if getattr(one, "co_name", "") == "observed_call")
    for code in (wrapper, _Hook.begin.__code__, _Hook.end.__code__):
        if hasattr(frames, "set_code_exec_strategy"):
            action = frames._FrameAction
            frames.set_code_exec_strategy(
                code, frames._FrameExecStrategy(action.SKIP, action.DEFAULT)
            )
        else:
            # Before PyTorch 2.7.
            frames.skip_code(code)
