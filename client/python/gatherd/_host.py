"""What the native worker needs to know about the Python process that it lives in."""

import atexit
import os
import sys
from collections.abc import Callable
from types import FrameType

from . import _native
from ._errors import PACKAGE_DIRECTORY
from ._secrets import redacted

PROGRAM = os.path.join(os.path.abspath(PACKAGE_DIRECTORY), "bin", "gatherd")

_native.set_package_directory(os.fsencode(PACKAGE_DIRECTORY))

_LONGEST_MESSAGE = 800

_finalized_pid = 0


def framework_place() -> tuple[int, int] | None:
    """The rank and size of `torch.distributed`, if that is initialised."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _one_error(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = ""
    name = type(error).__name__
    return (f"{name}: {redacted(message)}" if message else name)[:_LONGEST_MESSAGE]


def _origin(error: BaseException) -> str:
    try:
        from ._stacks import place_of

        return place_of(error.__traceback__)
    except Exception:
        return ""


def failure_text(error: BaseException | str | None) -> bytes:
    """What the other ranks are told of this exception. Empty if it ends a process cleanly."""
    if error is None or isinstance(error, GeneratorExit):
        return b""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return b""
    if not isinstance(error, BaseException):
        return str(error).encode(errors="backslashreplace")
    text = _one_error(error)
    # A wrapper that exits, or raises its own error, must not hide what went wrong.
    inner = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if inner is not None:
        text += f", after {_one_error(inner)}"
    if origin := _origin(inner if inner and isinstance(error, SystemExit) else error):
        text += f" ({origin})"
    return text.encode(errors="backslashreplace")


def _runs_a_child_process(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_bootstrap" and "exitcode" in frame.f_code.co_varnames


def is_dropped_by_exit(
    get_frame: Callable[[int], FrameType] = sys._getframe,
    runs_a_child: Callable[[FrameType], bool] = _runs_a_child_process,
) -> bool:
    """For a `__del__`: whether the object goes with the frames of a program that has ended.

    The defaults outlast this module's names, which a shutdown clears.
    """
    try:
        return runs_a_child(get_frame(2))
    except ValueError:
        return True


def _end_of_child_process() -> BaseException | str | None:
    """How a child of `multiprocessing` ends, which only the frames that run its finalizers know."""
    if (error := sys.exc_info()[1]) is not None:
        return error
    frame = sys._getframe().f_back
    while frame and not _runs_a_child_process(frame):
        frame = frame.f_back
    code = frame.f_locals.get("exitcode") if frame else None
    return f"its process exited with status {code}" if code else None


@atexit.register
def _leave() -> None:
    # At a prompt, the last exception is not what ends the process.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if failure := failure_text(error):
        _native.close_all(failure)
    else:
        # Python does not show the status of a `sys.exit`.
        _native.await_exit_status()


def _leave_as_child() -> None:
    _native.close_all(failure_text(_end_of_child_process()))


def close_with_forked_process() -> None:
    """A forked child of `multiprocessing` runs that module's finalizers, and not `atexit`."""
    global _finalized_pid
    util = sys.modules.get("multiprocessing.util")
    is_child = util and sys.modules["multiprocessing"].parent_process()
    if util and is_child and _finalized_pid != os.getpid():
        _finalized_pid = os.getpid()
        util.Finalize(None, _leave_as_child, exitpriority=-100)
