from typing import Any

import torch


def innermost(optimizer: Any) -> Any:
    """Accelerate's and Lightning's optimizers hand the step to the one that they wrap."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
        optimizer = inner
    return optimizer
