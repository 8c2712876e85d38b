import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gpu_checks
from gatherd import _native


def test_on_the_double_of_the_cuda_runtime():
    """Its module takes the place of the real one, and so needs a process of its own."""
    tests = Path(__file__).with_name("on_cuda_double.py")
    code = "import sys, cuda_double, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, "--quiet", "-p", "no:cacheprovider", tests]
    result = subprocess.run(command, cwd=tests.parent, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@pytest.mark.parametrize("check", gpu_checks.CHECKS, ids=lambda check: check.__name__)
def test_on_a_gpu(check):
    if problem := _native.shim_problem(0):
        pytest.skip(f"the shim cannot run: {problem}")
    gpu_checks.run(check)
