"""Checks on a GPU that gatherd harms no trainer, however that uses CUDA. See gpu_checks.py."""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from ctypes import byref, c_uint, c_void_p
from pathlib import Path

import torch

import gatherd


class Skipped(Exception):
    """This machine cannot show what the check is about."""


def keep_busy(seconds):
    """For at least that long on any card, as none runs at 3 GHz."""
    torch.cuda._sleep(int(seconds * 3e9))


def rows_of(w, phase="train"):
    w.close()
    return [row["metrics"] for row in gatherd.read(w.dir) if row["phase"] == phase]


@contextlib.contextmanager
def lenient_worker():
    with (
        tempfile.TemporaryDirectory() as directory,
        gatherd.connect(dir=directory, rank=0, world_size=1) as worker,
    ):
        yield worker


def rows_of_script(body, **variables):
    """What a program records that has `torch`, `gatherd` and a worker `w`, and never closes it."""
    with tempfile.TemporaryDirectory() as directory:
        prelude = f"import torch, gatherd\nw = gatherd.connect(dir={directory!r}, strict=True)\n"
        subprocess.run(
            [sys.executable, "-c", prelude + body], env=os.environ | variables, check=True
        )
        return [row["metrics"] for row in gatherd.read(directory)]


def driver(function, *arguments):
    """For what PyTorch has no call for."""
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments)
    assert status == 0, f"{function} failed with {status}"


class PlainDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def outputs_of_compiled_cuda_graphs_can_be_logged(w):
    def train(log):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()).cuda()
        compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
        optimizer, means = torch.optim.SGD(model.parameters(), lr=0.1), []
        # Each new size is a later recording.
        for step, size in enumerate([8] * 4 + [16] * 4 + [8, 32, 32, 32, 16, 8]):
            optimizer.zero_grad()
            output = compiled(torch.randn(size, 64, device="cuda"))
            output.square().mean().backward()
            gradients = [p.grad for p in model.parameters()]
            log({"x": output, "g": gatherd.norm(gradients)}, step)
            means.append(output.detach().double().mean())
            optimizer.step()
            del output, gradients
        return torch.stack(means).tolist()

    means = train(w.log)
    assert train(lambda metrics, step: None) == means
    torch.testing.assert_close([row["x"] for row in rows_of(w)], means)


def logged_tensors_do_not_outlive_their_use(w):
    x = torch.ones(2**26, device="cuda")
    w.reduce({"x": x})
    before = torch.cuda.memory_reserved()
    keep_busy(0.5)
    for step in range(8):
        w.log({"x": x + step}, step=step)
    assert torch.cuda.memory_reserved() - before < 2 * x.nbytes
    assert rows_of(w) == [{"x": 1 + step} for step in range(8)]


def a_tensor_of_foreign_memory_may_be_dropped_at_once(w):
    w.reduce({"x": torch.ones(2, device="cuda")})
    # PyTorch takes what it gets through DLPack for another library's, even if it is its own.
    x = torch.from_dlpack(torch.utils.dlpack.to_dlpack(torch.full((100_000,), 7.0, device="cuda")))
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        keep_busy(0.2)
        w.log({"x": x}, step=0)
    del x
    successors = [torch.full((100_000,), 9.0, device="cuda") for _ in range(4)]
    assert not side.query(), "the stream has finished, so nothing was at risk"
    assert rows_of(w) == [{"x": 7}] and successors


def a_plain_dlpack_value_breaks_no_capture(w):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with lenient_worker() as lenient:
        with torch.cuda.graph(graph):
            y = x * 2
            lenient.log({"y": PlainDLPack(y), "host": 1}, step=0)
        graph.replay()
        assert w.reduce({"y": y}) == {"y": 2} and rows_of(lenient) == [{"host": 1}]


def an_exit_with_no_close_waits_for_a_gpu_that_is_far_behind(w):
    body = """
x = torch.ones(9, device="cuda")
w.log({"x": x}, step=0)
torch.cuda._sleep(int(2.4e10))
w.log({"x": x + 1}, step=1)
"""
    assert rows_of_script(body) == [{"x": 1}, {"x": 2}]


def the_first_call_may_come_during_a_capture(w):
    body = """
x, graph, accumulator = torch.ones(9, device="cuda"), torch.cuda.CUDAGraph(), gatherd.Accumulator()
with torch.cuda.graph(graph, capture_error_mode="global"):
    accumulator.add({"x": gatherd.sum(x * 2)})
graph.replay()
w.log(accumulator, step=0)
w.close()
"""
    for loading in ("LAZY", "EAGER"):
        assert rows_of_script(body, CUDA_MODULE_LOADING=loading) == [{"x": 18}], loading


def an_add_inside_a_conditional_node_is_refused(w):
    if not hasattr(torch.cuda.CUDAGraph, "begin_capture_to_if_node"):
        raise Skipped("this PyTorch has no conditional nodes")
    x, condition = torch.ones(9, device="cuda"), torch.ones((), dtype=torch.bool, device="cuda")
    graph, accumulator, refusal = torch.cuda.CUDAGraph(), gatherd.Accumulator(), ""
    with torch.cuda.graph(graph):
        graph.begin_capture_to_if_node(condition)
        x.mul_(2)
        try:
            accumulator.add({"x": x})
        except gatherd.InvalidData as error:
            refusal = str(error)
        graph.end_capture_to_conditional_node()
        accumulator.add({"x": gatherd.mean(x, where=condition)})
    graph.replay()
    assert "conditional" in refusal and w.reduce(accumulator) == {"x": 2}


def a_stream_of_another_context_works_or_is_refused(w):
    x = torch.full((9,), 7.0, device="cuda")
    w.reduce({"x": x})
    context, stream = c_void_p(), c_void_p()
    try:
        driver("cuCtxCreate_v2", byref(context), c_uint(0), 0)
    except AssertionError as error:
        raise Skipped(f"this GPU allows no second context: {error}") from None
    driver("cuStreamCreate", byref(stream), 1)
    driver("cuCtxPopCurrent_v2", byref(c_void_p()))

    class CudaArray:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"stream": stream.value}

    # More often than there are slots for results, so that a leak of those would show.
    for _ in range(300):
        try:
            assert w.reduce({"x": CudaArray()}) == {"x": 7}
        except gatherd.InvalidData as error:
            assert "primary context" in str(error), error
    assert w.reduce({"x": x}) == {"x": 7}


NCCL_JOB = """
import sys, torch, gatherd
import torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
w = gatherd.connect(dir=sys.argv[1], rank=0, world_size=1)
for step in range(3):
    dist.all_reduce(torch.ones(400, device="cuda"))
    w.log({"loss": 1.0}, step=step)
torch.cuda.synchronize()
raise ValueError("to have the incident saved")
"""


def the_collectives_of_a_real_nccl_group_are_seen(w):
    if not torch.distributed.is_nccl_available():
        raise Skipped("this PyTorch has no NCCL")
    # Releases up to 2.6 record nothing unless they are told to.
    variables = {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000", "NCCL_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-c", NCCL_JOB, directory]
        job = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert "to have the incident saved" in job.stderr, job.stderr
        deadline = time.monotonic() + 60
        while "stopped: " not in Path(directory, "chief.log").read_text():
            assert time.monotonic() < deadline, "the chief has not stopped"
            time.sleep(0.1)
        incident = max(Path(directory).glob("incidents/*.json")).read_text()
    assert "default_pg" in incident and "400 x Float" in incident, incident


def nvml_tells_of_the_gpu_that_a_rank_uses(w):
    body = """if True:
        import json, pathlib, time
        ballast, path = torch.ones(2**28, device="cuda"), pathlib.Path(w.dir, "system.jsonl")
        deadline = time.monotonic() + 30
        while not path.exists() or "gpu_memory" not in path.read_text():
            assert time.monotonic() < deadline, "no row has gpu_memory"
            time.sleep(0.1)
        row = json.loads(path.read_text().splitlines()[-1])
        w.log({key: row[key] for key in row if key.startswith("gpu_")}, step=0)"""
    [figures] = rows_of_script(body, GATHERD_SYSTEM_EVERY="1")
    assert figures["gpu_memory"] >= 2**30 and 10 < figures["gpu_temperature"] < 110, figures


CHECKS = [
    nvml_tells_of_the_gpu_that_a_rank_uses,
    the_collectives_of_a_real_nccl_group_are_seen,
    outputs_of_compiled_cuda_graphs_can_be_logged,
    logged_tensors_do_not_outlive_their_use,
    a_tensor_of_foreign_memory_may_be_dropped_at_once,
    a_plain_dlpack_value_breaks_no_capture,
    an_exit_with_no_close_waits_for_a_gpu_that_is_far_behind,
    the_first_call_may_come_during_a_capture,
    an_add_inside_a_conditional_node_is_refused,
    a_stream_of_another_context_works_or_is_refused,
]
