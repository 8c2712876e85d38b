"""What the native worker needs to know about the Python process that it lives in."""

import atexit
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import _native
from ._errors import PACKAGE_DIRECTORY
from ._secrets import as_utf8, redacted

PROGRAM = os.path.join(os.path.abspath(PACKAGE_DIRECTORY), "bin", "gatherd")

_native.set_package_directory(os.fsencode(PACKAGE_DIRECTORY))

_LONGEST_TEXT = 2000

#: For what holds values back. Each is told whether the rank has failed.
before_close: list[Callable[[bool], None]] = []
before_exit: list[Callable[[], None]] = []

_finalized_pid = 0
_hooks_threads = False
# The last exception that has ended a thread: in which process, when, and its facts.
_thread_error: tuple[int, float, dict[str, Any]] | None = None


def framework_placement() -> tuple[int, int] | None:
    """The rank and size of `torch.distributed`, if that is initialised."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        _note_backends()
        return distributed.get_rank(), distributed.get_world_size()
    return None


def program() -> dict[str, Any]:
    """What Python knows of the program that runs. The native code completes and redacts it."""
    versions = {"python": sys.version.split()[0]}
    if torch := getattr(sys.modules.get("torch"), "__version__", None):
        versions["torch"] = str(torch)
    # A spawned child's own command line only names the pipes to its parent.
    is_spawned = "--multiprocessing-fork" in sys.orig_argv
    command = [sys.orig_argv[0], *sys.argv] if is_spawned else sys.orig_argv
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    words = [as_utf8(str(word)) for word in command]
    return {"command": words, "script": as_utf8(str(script)), "versions": versions}


def _note_backends() -> None:
    """Each backend records its collectives under its own name."""
    with contextlib.suppress(Exception):
        for group in list(sys.modules["torch.distributed.distributed_c10d"]._world.pg_map):
            for device in group._device_types:
                _native.note_backend_in_use(group._get_backend(device).name())


def goodbye(error: BaseException | str | None) -> bytes:
    """What the chief is told of this exception, as JSON. Empty if it ends a process cleanly."""
    if error is None or isinstance(error, GeneratorExit):
        return b""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return b""
    if not isinstance(error, BaseException):
        return json.dumps({"error": redacted(str(error))[:_LONGEST_TEXT]}).encode()
    try:
        from ._failures import goodbye_for

        return json.dumps(goodbye_for(error)).encode()
    except Exception:
        # Short of memory or of descriptors, perhaps for the very reason that it fails.
        return json.dumps({"error": type(error).__name__, "facts": {"origin": "own"}}).encode()


def goodbye_of_plain_close(earlier_id: int) -> bytes:
    """What the chief is told of the exception whose `finally` or `except` block this is, if any."""
    if (error := sys.exc_info()[1]) is not None and id(error) != earlier_id:
        with contextlib.suppress(Exception):
            from ._failures import goodbye_while_handling

            return json.dumps(goodbye_while_handling(error)).encode()
    return b""


def notice_errors_of_threads() -> None:
    """So that a rank which waits for a thread that has raised can tell of that."""
    global _hooks_threads
    if _hooks_threads:
        return
    _hooks_threads, next_hook = True, threading.excepthook

    def hook(arguments: threading.ExceptHookArgs) -> None:
        global _thread_error
        with contextlib.suppress(Exception):
            from ._failures import own_error

            if error := own_error(arguments.exc_value):
                _thread_error = os.getpid(), time.monotonic(), error
        next_hook(arguments)

    threading.excepthook = hook


def describe(connecting_thread: int) -> bytes:
    """This process's answer to a survey, as JSON."""
    from ._failures import own_error, own_native_error
    from ._stacks import code_place, frames_of, stacks_text

    _note_backends()
    place = code_place(frames_of(connecting_thread))
    handled: Any = sys._current_exceptions().get(connecting_thread)
    # It is a tuple like that of `sys.exc_info` before Python 3.12.
    place["handled"] = own_error(handled[1] if isinstance(handled, tuple) else handled)
    if fatal := own_native_error(_native.uncaught_error().decode(errors="replace")):
        place["of_thread"] = fatal
    elif _thread_error and _thread_error[0] == os.getpid():
        _, when, error = _thread_error
        place["of_thread"] = error | {"age_ms": int(1000 * (time.monotonic() - when))}
    return json.dumps({"stack": stacks_text(connecting_thread), "place": place}).encode()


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


def _end_of_child_process() -> bytes:
    """How a child of `multiprocessing` ends, which only the frames that run its finalizers know."""
    if (error := sys.exc_info()[1]) is not None:
        return goodbye(error)
    frame = sys._getframe().f_back
    while frame and not _runs_a_child_process(frame):
        frame = frame.f_back
    code = frame.f_locals.get("exitcode") if frame else None
    return goodbye(SystemExit(code))


def prepare_close(goodbye: bytes, *, is_exit: bool = False) -> None:
    # A close in an `except` block tells of the exception, and is no failure.
    has_failed = bool(goodbye and json.loads(goodbye)["error"])
    for prepare in before_exit if is_exit else ():
        with contextlib.suppress(Exception):
            prepare()
    for finish in before_close:
        with contextlib.suppress(Exception):
            finish(has_failed)


@atexit.register
def _leave() -> None:
    # At a prompt, the last exception is not what ends the process.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    failure = goodbye(error)
    prepare_close(failure, is_exit=True)
    if failure:
        _native.close_all(failure, False)
    else:
        # Python does not show the status of a `sys.exit`.
        _native.await_exit_status()


def _leave_as_child() -> None:
    failure = _end_of_child_process()
    prepare_close(failure, is_exit=True)
    _native.close_all(failure, True)


def close_with_forked_process() -> None:
    """A forked child of `multiprocessing` runs that module's finalizers, and not `atexit`."""
    global _finalized_pid
    util = sys.modules.get("multiprocessing.util")
    is_child = util and sys.modules["multiprocessing"].parent_process()
    if util and is_child and _finalized_pid != os.getpid():
        _finalized_pid = os.getpid()
        util.Finalize(None, _leave_as_child, exitpriority=-100)
