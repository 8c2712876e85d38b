"""What only a GPU can show. It needs no pytest, so that the bundle of scripts/gpu-check can run it.

Run as a program, it does the checks that compute-sanitizer watches.
"""

import math
import tempfile
import time

import torch

import gatherd
from tensor_cases import DTYPES, LAYOUTS, all_reducers, assert_close, sample

DEVICE = "cuda"


def keep_busy(seconds):
    """For at least that long on any card, as none runs at 3 GHz."""
    torch.cuda._sleep(int(seconds * 3e9))


def rows_of(w):
    w.close()
    return [row["metrics"] for row in gatherd.read(w.dir)]


def device_and_cpu_agree_on_every_type_and_layout(w, widths=(311, 20_011)):
    for dtype in DTYPES:
        for layout in LAYOUTS:
            for width in widths:
                on_device = w.reduce(all_reducers(*sample(dtype, layout, DEVICE, width)))
                assert_close(
                    on_device, w.reduce(all_reducers(*sample(dtype, layout, "cpu", width)))
                )


def nan_and_infinity_are_kept_and_counted(w):
    for dtype in DTYPES[:4]:
        x = torch.ones(300_001, dtype=dtype, device=DEVICE)
        x[0], x[77_777], x[-1] = math.inf, math.nan, 3
        result = w.reduce({"s": gatherd.stats(x), "max": gatherd.max(x), "sum": gatherd.sum(x[:9])})
        assert (result["s/nonfinite"], result["s/max"], result["sum"]) == (2, 3, math.inf), result
        assert math.isnan(result["max"])


def the_norm_of_300_tensors_has_the_same_bits_each_time(w):
    tensors = [torch.randn(1 + size**2 * 3, device=DEVICE) for size in range(300)]
    [norm] = {w.reduce({"g": gatherd.norm(tensors)})["g"] for _ in range(5)}
    assert math.isclose(norm, torch.cat(tensors).double().norm().item(), rel_tol=1e-12)


def more_than_2_to_the_31_elements(w):
    x = torch.zeros(2**31 + 5, dtype=torch.int8, device=DEVICE)
    x[0], x[2**31], x[-1] = 1, 10, 100
    assert w.reduce({"all": gatherd.sum(x), "even": gatherd.sum(x[::2])}) == {
        "all": 111,
        "even": 111,
    }


def log_does_not_wait_for_a_side_stream_and_reads_in_its_order(w):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.zeros(1000, device=DEVICE, requires_grad=True)
        x.data.fill_(1)
        w.log({"x": x}, step=0)
        w.flush()
        keep_busy(0.2)
        x.data.fill_(7)
        start = time.perf_counter()
        w.log({"x": x}, step=1)
        took = time.perf_counter() - start
        x.data.fill_(9)
        del x
        assert not side.query(), "the stream has finished, so something waited for it"
    print(f"log returned in {took * 1e6:.0f} µs")
    assert rows_of(w) == [{"x": 1}, {"x": 7}]
    assert took < 1e-3


def a_call_during_graph_capture_is_refused_and_breaks_nothing(w):
    x = torch.ones(4, device=DEVICE)
    w.log({"x": x * 2}, step=0)
    graph, refusal = torch.cuda.CUDAGraph(), ""
    with torch.cuda.graph(graph):
        y = x * 2
        try:
            w.log({"y": y}, step=1)
        except gatherd.InvalidData as error:
            refusal = str(error)
    graph.replay()
    assert "being captured" in refusal
    assert w.reduce({"y": y}) == {"y": 2}


def the_cuda_array_interface_and_plain_dlpack(w):
    x = torch.arange(12.0, device=DEVICE).reshape(3, 4).T

    class CudaArray:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"version": 3, "stream": 1}

    class DLPack:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    for wrapped in (CudaArray(), DLPack()):
        assert w.reduce({"x": gatherd.sum(wrapped)}) == {"x": 66}
        assert w.allreduce(wrapped).tolist() == x.tolist()


CHECKS = [
    device_and_cpu_agree_on_every_type_and_layout,
    nan_and_infinity_are_kept_and_counted,
    the_norm_of_300_tensors_has_the_same_bits_each_time,
    more_than_2_to_the_31_elements,
    log_does_not_wait_for_a_side_stream_and_reads_in_its_order,
    a_call_during_graph_capture_is_refused_and_breaks_nothing,
    the_cuda_array_interface_and_plain_dlpack,
]


def run(check, *arguments):
    with (
        tempfile.TemporaryDirectory() as directory,
        gatherd.connect(dir=directory, rank=0, world_size=1, timeout=120, strict=True) as w,
    ):
        check(w, *arguments)


if __name__ == "__main__":
    run(device_and_cpu_agree_on_every_type_and_layout, [311])
    run(nan_and_infinity_are_kept_and_counted)
    run(the_norm_of_300_tensors_has_the_same_bits_each_time)
