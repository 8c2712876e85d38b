"""A stand-in for NCCL on CPU tensors, under PyTorch's real flight recorder. It is not NCCL.

    nccl_stand_in.register()
    dist.init_process_group(nccl_stand_in.NAME)

A call only enqueues. One thread per process, the *device*, works through the queue in order, and
moves the data with Gloo. `wait` blocks the host, as reading a result does on a GPU, so a job runs
ahead by `async_op=True`. A watchdog tells the recorder once a second what has finished. After a
timeout or an error of the device it writes a dump, and throws a C++ exception that nobody catches.
"""

import atexit
import ctypes
import functools
import os
import queue
import resource
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

NAME = "standin"
RECORDER = "nccl2"
TICK_SECONDS = 1.0
FAULTS = ("stopped_device", "sticky_error", "out_of_memory", "dead_link")
CALLS = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "barrier", "gather", "scatter"),
    *("allgather", "all_gather_single", "reduce_scatter", "reduce_scatter_single"),
    *("alltoall", "all_to_all_single", "send", "recv"),
)
OUT_OF_MEMORY = (
    "NCCL error in: ProcessGroupNCCL.cpp:512, unhandled cuda error\n"
    "ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n"
    "Cuda failure 2 'out of memory'"
)
ECC_ERROR = "CUDA error: uncorrectable ECC error encountered"


class Work(dist.Work):
    def __init__(self, start: Callable[[], Any], outputs: Any, timeout: timedelta) -> None:
        super().__init__()
        self.start, self.outputs = start, outputs
        self.deadline = time.monotonic() + timeout.total_seconds()
        self.done = threading.Event()
        self.value: torch.futures.Future[Any] = torch.futures.Future()
        self.noticed: torch.futures.Future[int] = torch.futures.Future()

    def wait(self, timeout: timedelta | None = None) -> bool:
        while not self.done.wait(0.05):
            device().raise_its_error()
        return True

    def is_completed(self) -> bool:
        return self.done.is_set()

    def get_future(self) -> torch.futures.Future[Any]:
        return self.value

    def get_future_result(self) -> torch.futures.Future[int]:
        return self.noticed


class Device:
    def __init__(self) -> None:
        self.stream: queue.SimpleQueue[Work | str | None] = queue.SimpleQueue()
        self.unnoticed: deque[Work] = deque()
        self.error: Exception | None = None
        self.is_broken = False
        self.has_ended = threading.Event()
        self.threads = [threading.Thread(target=one, daemon=True) for one in (self.run, self.watch)]
        for thread in self.threads:
            thread.start()
        atexit.register(self.end)

    def end(self) -> None:
        """A thread that comes back from PyTorch while Python shuts down aborts the process."""
        if all(work.done.is_set() for work in list(self.unnoticed)):
            self.has_ended.set()
            self.stream.put(None)
            for thread in self.threads:
                thread.join()

    def enqueue(self, work: Work) -> Work:
        self.unnoticed.append(work)
        self.stream.put(work)
        return work

    def raise_its_error(self) -> None:
        if self.error is not None:
            raise self.error

    def run(self) -> None:
        fault = None
        while (work := self.stream.get()) is not None:
            if isinstance(work, str):
                fault = work
                continue
            if fault == "out_of_memory":
                self.error = dist.DistBackendError(OUT_OF_MEMORY)
            if fault in ("out_of_memory", "dead_link"):
                return
            try:
                work.start().wait()
            except RuntimeError:
                return  # A kernel whose peer has gone goes on waiting.
            if fault == "sticky_error":
                self.error, self.is_broken = torch.AcceleratorError(ECC_ERROR), True
            if fault is not None:
                return
            work.value.set_result(work.outputs)
            work.done.set()
            del work

    def watch(self) -> None:
        while not self.is_broken:
            if self.has_ended.wait(TICK_SECONDS):
                return
            while self.unnoticed and self.unnoticed[0].done.is_set():
                self.unnoticed.popleft().noticed.set_result(0)
            if self.unnoticed and time.monotonic() > self.unnoticed[0].deadline:
                break
        if "TORCH_FR_DUMP_TEMP_FILE" in os.environ:
            c10d._dump_fr_trace_file(dist.get_rank(), True, True, False, RECORDER)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        reason = ECC_ERROR if self.is_broken else "Watchdog caught collective operation timeout"
        message = f"Process group watchdog thread terminated with exception: {reason}"
        ctypes.CDLL("libstdc++.so.6")._ZSt21__throw_runtime_errorPKc(message.encode())


@functools.cache
def device() -> Device:
    return Device()


def plant(fault: str) -> None:
    """The fault strikes in the next call that this process enqueues.

    stopped_device: the peers get this rank's data, but here that call never finishes.
    sticky_error: the same, but `wait` raises an ECC error, and the watchdog soon aborts.
    out_of_memory: the call never starts, and `wait` raises NCCL's error.
    dead_link: the call finishes nowhere, and nothing shows on which rank it is held up.
    """
    if fault not in FAULTS:
        raise ValueError(f"{fault!r} is none of {FAULTS}")
    device().stream.put(fault)


class StandIn(c10d.Backend):
    def __init__(self, store: c10d.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self.store, self.timeout = store, timeout
        self.channels: dict[int | None, dist.ProcessGroupGloo] = {}
        self.channel(None)

    def channel(self, elements: int | None) -> dist.ProcessGroupGloo:
        """All-reduces of different sizes never meet, and so hang. On Gloo they would abort."""
        if elements not in self.channels:
            store = c10d.PrefixStore(str(elements), self.store)
            place = self.rank(), self.size()
            self.channels[elements] = dist.ProcessGroupGloo(store, *place, timedelta(hours=1))
        return self.channels[elements]

    def getBackendName(self) -> str:
        return RECORDER

    @property
    def options(self) -> Any:
        return c10d.Backend.Options(RECORDER, self.timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout

    def shutdown(self) -> None:
        for work in list(device().unnoticed):
            work.wait()
        self.channels.clear()


def _enqueuing(name: str) -> Callable[..., Work]:
    def call(self: StandIn, *arguments: Any) -> Work:
        # The options belong to the caller, and are gone when the device comes to the call.
        kept = [_copy_of(argument) for argument in arguments]
        elements = arguments[0][0].numel() if name == "allreduce" else None

        def start() -> Any:
            return getattr(self.channel(elements), name)(*kept)

        outputs = [] if name == "barrier" else arguments[0]
        return device().enqueue(Work(start, outputs, self.timeout))

    return call


def _copy_of(argument: Any) -> Any:
    if not type(argument).__name__.endswith("Options"):
        return argument
    options = type(argument)()
    for field in ("reduceOp", "rootRank", "rootTensor"):
        if hasattr(argument, field):
            setattr(options, field, getattr(argument, field))
    return options


def register() -> None:
    for name in CALLS:
        setattr(StandIn, name, _enqueuing(name))
    dist.Backend.register_backend(NAME, StandIn, devices=["cpu"])
