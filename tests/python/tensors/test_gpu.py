import subprocess
import sys
from functools import partial

import pytest
import torch

import gatherd
import gpu_bundle_main as bundle
import gpu_checks
from gatherd import _native
from harness import ROOT, error_of


def test_on_the_double_of_the_cuda_runtime():
    """Its module takes the place of the real one, and so needs a process of its own."""
    tests = ROOT / "tests/python/support/on_cuda_double.py"
    code = "import sys, cuda_double, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, "--quiet", "-p", "no:cacheprovider", tests]
    result = subprocess.run(command, cwd=tests.parent, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("check", gpu_checks.PORTABLE, ids=lambda check: check.__name__)
def test_the_gpu_checks_are_sound_on_the_cpu(monkeypatch, check):
    monkeypatch.setattr(gpu_checks, "DEVICE", "cpu")
    gpu_checks.run(check)


def test_a_gpu_check_fails_if_a_value_was_skipped(job):
    with job.connect() as w:
        w.log({"x": object()}, step=0)
    assert gpu_checks.problems_of(job.dir) == [{"skipped_values": 1}]


def test_an_add_inside_a_conditional_node_is_refused(monkeypatch):
    """PyTorch's own graph cannot be made without a GPU."""
    names = "begin_capture_to_while_node", "end_capture_to_conditional_node"
    assert all(hasattr(torch.cuda.CUDAGraph, name) for name in names)
    graph = type("Graph", (), dict.fromkeys(names, lambda *_: None))()
    monkeypatch.setattr(torch.cuda.graphs, "CUDAGraph", type(graph))
    accumulator = gatherd.Accumulator()
    graph.begin_capture_to_while_node(None)
    assert "conditional node" in str(error_of(accumulator.add, {"x": 1}))
    graph.end_capture_to_conditional_node()
    accumulator.add({"x": 1})


def stage_of(kind, code, seconds=60):
    return partial(kind, "title", [sys.executable, "-c", code], seconds)


def benchmark(*times):
    lines = (f"report('GPU, work', {time}, 'a peer', 1, 1.15)" for time in times)
    prelude = f"import sys; sys.path.append({str(ROOT / 'bench')!r}); from timing import report; "
    return stage_of(bundle.benchmark_stage, prelude + "; ".join(lines))


@pytest.mark.parametrize(
    ("stage", "remark"),
    [
        (stage_of(bundle.command_stage, "assert False"), "exit code 1"),
        (stage_of(bundle.command_stage, "import time; time.sleep(600)", 0.1), "not done in"),
        (partial(bundle.command_stage, "title", ["/no/sanitizer"], 60), "No such file"),
        (benchmark(*[1] * 8, 1.2), "1.200 times a peer; at most 1.15, MISSED"),
        (benchmark(1), "1 of 9 rows"),
        (partial(bundle.example_stage, "title", ["-c", "print('trained on cpu')"], 60), "not used"),
    ],
)
def test_the_bundle_runs_every_stage_and_fails_if_one_row_does(capsys, stage, remark):
    assert bundle.run_stages({"first": stage, "last": benchmark(*[1] * 9)}) == 1
    table = capsys.readouterr().out.partition("| Check |")[2].splitlines()
    [failed] = [row for row in table if "FAILED" in row]
    assert remark in failed and "passed" in table[-1]


def test_a_sanitizer_that_does_not_run_is_skipped_with_the_reason(capsys):
    sanitizer = partial(bundle.sanitizer_stage, "title", ["/no/sanitizer"], ["true"], 60)
    assert bundle.run_stages({"first": sanitizer, "last": benchmark(*[1] * 9)}) == 0
    assert "| title | skipped | it does not run here even without" in capsys.readouterr().out
    assert bundle.run_stages({"only": sanitizer}) == 1


def test_the_bundle_passes_only_if_something_ran():
    stages = {"benchmark": benchmark(*[1] * 9)}
    assert (bundle.run_stages(stages), bundle.run_stages(stages, ["nothing"])) == (0, 1)
    assert len(bundle.all_stages()) == len(gpu_checks.CHECKS) + 6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@pytest.mark.parametrize("check", gpu_checks.CHECKS, ids=lambda check: check.__name__)
def test_on_a_gpu(check):
    if problem := _native.shim_problem(0):
        pytest.skip(f"the shim cannot run: {problem}")
    try:
        gpu_checks.run(check)
    except gpu_checks.Skipped as reason:
        pytest.skip(str(reason))
