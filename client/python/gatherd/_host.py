"""What the native worker needs to know about the Python process that it lives in."""

import atexit
import os
import sys

from . import _native
from ._errors import PACKAGE_DIRECTORY

PROGRAM = os.path.join(os.path.abspath(PACKAGE_DIRECTORY), "bin", "gatherd")

_native.set_package_directory(os.fsencode(PACKAGE_DIRECTORY))

_finalized_pid = 0


def framework_place() -> tuple[int, int] | None:
    """The rank and size of `torch.distributed`, if that is initialised."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def failure_text(error: BaseException | None) -> bytes:
    """What the other ranks are told of this exception. Empty if it ends a process cleanly."""
    if error is None or isinstance(error, GeneratorExit):
        return b""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return b""
    try:
        message = str(error)
    except Exception:
        message = ""
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return text.encode(errors="backslashreplace")


@atexit.register
def _close_all() -> None:
    # At a prompt, the last exception is not what ends the process.
    interactive = hasattr(sys, "ps1")
    _native.close_all(failure_text(None if interactive else getattr(sys, "last_value", None)))


def close_with_forked_process() -> None:
    """A forked child of `multiprocessing` runs that module's finalizers, and not `atexit`."""
    global _finalized_pid
    util = sys.modules.get("multiprocessing.util")
    if util and _finalized_pid != os.getpid():
        _finalized_pid = os.getpid()
        util.Finalize(None, _close_all, exitpriority=-100)
