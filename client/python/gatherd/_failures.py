"""Turns an exception into the facts on which the chief decides: whose error it is, and its cause.

PyTorch, NCCL and Gloo give most errors one class and no code, so some of their words are known
here. Those count only in the classes that these libraries raise.
"""

import errno
import re
import signal
import traceback
from typing import Any, Literal

from ._errors import Error, Mismatch, RankLost
from ._secrets import as_utf8, redacted
from ._stacks import activity_of, code_place

Origin = Literal["unsaid", "own", "peer", "stop"]

_LONGEST_MESSAGE = 440
_LONGEST_CHAIN = 8

_STOP_STATUSES = (128 + signal.SIGHUP, 128 + signal.SIGINT, 128 + signal.SIGTERM)
# PyTorch wraps what a signal handler raises inside one of its callbacks in a RuntimeError.
_WRAPPED_STOP = re.compile(
    rf"(?:^|: )(?:keyboardinterrupt|systemexit: (?:{'|'.join(map(str, _STOP_STATUSES))}))\b"
)
_CAUSE_BY_ERRNO = {
    errno.ENOMEM: "host_memory",
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.ESTALE), "disk"),
    **dict.fromkeys((errno.ENETDOWN, errno.ENETUNREACH), "network"),
}
# Of a RuntimeError, in lower case. The first cause that fits is taken.
_GPU_LIBRARIES = ("cuda", "nccl", "nvrm", "cublas", "cudnn", "hip ")
_CAUSE_BY_GPU_WORDS = {
    "gpu": ("ecc error", "uncorrectable nvlink", "fallen off the bus", "gpu is lost", "xid "),
    "gpu_memory": ("out of memory", "_alloc_failed", "failed to cuda calloc"),
    "code": ("illegal memory access", "device-side assert", "misaligned address", "invalid usage"),
}
_CAUSE_BY_WORDS = {
    "host_memory": ("defaultcpuallocator", "std::bad_alloc", "shared memory", "file </torch_"),
    "disk": (
        *("no space left on device", "disk quota exceeded", "iostream error"),
        *("pytorchstreamwriter failed", "pytorchstreamreader failed"),
    ),
    "loader": ("dataloader worker", "dataloader timed out"),
}
_OWN_NCCL_WORDS = ("unhandled cuda error", "ncclunhandledcudaerror", "ncclinvalid")
_NO_INTERFACE_WORDS = ("unable to find address for", "no socket interface found")
_PEER_CLASSES = {"DistBackendError", "DistNetworkError", "DistStoreError"}
_PEER_WORDS = (
    *("gloo/transport", "gloo connectfullmesh", "reset by peer", "closed by peer"),
    *("monitoredbarrier", "nccl error", "ncclremoteerror", "nccl communicator was aborted"),
    "collective operation timeout",
)
_NETWORK_WORDS = ("net/ib", "net/ofi", "network is unreachable", "no route to host")


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _says(message: str, words: tuple[str, ...]) -> bool:
    return any(word in message for word in words)


def _fitting(message: str, words_by_cause: dict[str, tuple[str, ...]]) -> str | None:
    return next((cause for cause, words in words_by_cause.items() if _says(message, words)), None)


def _judge_runtime_error(error: RuntimeError, classes: set[str]) -> tuple[Origin, str] | None:
    message = _message(error).lower()
    if _WRAPPED_STOP.search(message):
        return "stop", "unknown"
    is_of_gpu = "AcceleratorError" in classes or _says(message, _GPU_LIBRARIES)
    if is_of_gpu and (cause := _fitting(message, _CAUSE_BY_GPU_WORDS)):
        return "own", cause
    if "OutOfMemoryError" in classes:
        return "own", "gpu_memory"
    if _says(message, _OWN_NCCL_WORDS):
        return "own", "unknown"
    if _says(message, _NO_INTERFACE_WORDS):
        return "own", "network"
    if classes & _PEER_CLASSES or _says(message, _PEER_WORDS):
        return "peer", "network" if _says(message, _NETWORK_WORDS) else "unknown"
    if cause := _fitting(message, _CAUSE_BY_WORDS):
        return "own", cause
    # The program, the driver or the device.
    is_unclear = "AcceleratorError" in classes or _says(message, ("cuda error", "_status_"))
    return ("own", "unknown") if is_unclear else None


def _judge(error: BaseException) -> tuple[Origin, str]:
    classes = {kind.__name__ for kind in type(error).__mro__}
    if isinstance(error, KeyboardInterrupt) or classes & {"SignalException", "SIGTERMException"}:
        return "stop", "unknown"
    if isinstance(error, SystemExit):
        is_stop = isinstance(error.code, int) and error.code in _STOP_STATUSES
        return "stop" if is_stop else "unsaid", "unknown"
    if isinstance(error, RankLost | Mismatch):
        return "peer", "unknown"
    if isinstance(error, RuntimeError) and (judged := _judge_runtime_error(error, classes)):
        return judged
    if isinstance(error, MemoryError):
        return "own", "host_memory"
    if isinstance(error, OSError) and error.errno in _CAUSE_BY_ERRNO:
        return "own", _CAUSE_BY_ERRNO[error.errno]
    if activity_of(traceback.walk_tb(error.__traceback__)) == "loader":
        return "own", "loader"
    # The other end may have been a rank.
    if isinstance(error, ConnectionError | EOFError):
        return "unsaid", "unknown"
    is_outside = isinstance(error, OSError | Error)
    is_mistake = isinstance(error, ValueError | TypeError | FileNotFoundError)
    return "own", "unknown" if is_outside and not is_mistake else "code"


def _chain(error: BaseException) -> list[BaseException]:
    """The error, and then those that led to it."""
    chain = [error]
    while len(chain) < _LONGEST_CHAIN:
        last = chain[-1]
        inner = last.__cause__
        if inner is None and not last.__suppress_context__:
            inner = last.__context__
        if inner is None or any(inner is known for known in chain):
            break
        chain.append(inner)
    return chain


def _one_error(error: BaseException) -> str:
    name, message = type(error).__name__, redacted(_message(error))
    if not message:
        return name
    # NCCL and a DataLoader's worker give their reason last.
    if len(message) > _LONGEST_MESSAGE:
        half = _LONGEST_MESSAGE // 2
        message = f"{message[:half]} ... {message[-half:]}"
    return f"{name[:_LONGEST_MESSAGE]}: {message}"


def _place(error: BaseException) -> dict[str, Any]:
    return code_place(list(traceback.walk_tb(error.__traceback__)))


def _text(chain: list[BaseException]) -> str:
    text = _one_error(chain[0])
    # A wrapper that exits, or raises its own error, must not hide what went wrong.
    if len(chain) > 1:
        text += f", after {_one_error(chain[1])}"
    place = _place(chain[1] if len(chain) > 1 and isinstance(chain[0], SystemExit) else chain[0])
    if "file" in place:
        text += f" (in {place['function']} at {place['file']}:{place['line']})"
    return as_utf8(text)


def _cause(judged: list[tuple[Origin, str]], origin: Origin) -> str:
    causes = [cause for of, cause in reversed(judged) if of == origin]
    return next((cause for cause in causes if cause not in ("unknown", "code")), causes[0])


def own_error(error: BaseException | None) -> dict[str, Any] | None:
    """The rank's own error at the bottom of this one's chain, if there is any."""
    chain: list[BaseException] = []
    for link in reversed(_chain(error) if error is not None else []):
        is_harmless = isinstance(link, StopIteration | GeneratorExit) or (
            isinstance(link, SystemExit) and not link.code
        )
        if is_harmless or _judge(link)[0] in ("peer", "stop"):
            break
        chain.insert(0, link)
    if not chain:
        return None
    judged = [_judge(link) for link in chain]
    return {"text": _text(chain), "cause": _cause(judged, judged[-1][0]), "age_ms": 0}


def own_native_error(message: str) -> dict[str, Any] | None:
    """For a C++ exception that ends the process. Victims have such too, so it must name a cause."""
    error = RuntimeError(message)
    origin, cause = _judge_runtime_error(error, set()) or ("unsaid", "unknown")
    if origin != "own" or cause == "unknown":
        return None
    return {"text": _one_error(error), "cause": cause, "age_ms": 0}


def goodbye_for(error: BaseException) -> dict[str, Any]:
    """The members of the `Goodbye` of a rank that this error ends."""
    chain = _chain(error)
    judged = [_judge(link) for link in chain]
    by_weight: tuple[Origin, ...] = ("stop", "peer", "own", "unsaid")
    origin = next(one for one in by_weight if any(of == one for of, _ in judged))
    classes = [type(link).__name__ for link in chain]
    handled = own_error(error) if origin in ("stop", "peer") else None
    return {
        "error": _text(chain),
        "facts": {"origin": origin, "cause": _cause(judged, origin), "classes": classes},
        "place": _place(error) | {"handled": handled},
    }


def goodbye_while_handling(error: BaseException) -> dict[str, Any]:
    """A stop or a peer's failure ends the job, but a program may get over an error of its own."""
    goodbye = goodbye_for(error)
    if goodbye["facts"]["origin"] in ("stop", "peer"):
        return goodbye
    return {"error": "", "place": _place(error) | {"handled": own_error(error)}}
