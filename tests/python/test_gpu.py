import pytest
import torch

import gpu_checks
from gatherd import _native


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@pytest.mark.parametrize("check", gpu_checks.CHECKS, ids=lambda check: check.__name__)
def test_on_a_gpu(check):
    if problem := _native.shim_problem(0):
        pytest.skip(f"the shim cannot run: {problem}")
    gpu_checks.run(check)
