"""Logs a token-weighted loss and the gradient norm from PyTorch DDP, with no `.item()`.

    gatherd run -n 2 --dir runs/ddp -- python examples/ddp.py
    torchrun --nproc-per-node 2 examples/ddp.py

It uses one GPU per rank if there are enough, and else the CPU.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gatherd

VOCABULARY, LENGTH, SEQUENCES = 64, 24, 16


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(VOCABULARY, 32), nn.Tanh(), nn.Linear(32, VOCABULARY))


def make_batch(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Tokens, their targets, and which are not padding. Higher ranks get shorter sequences."""
    random = torch.Generator().manual_seed(1000 * step + rank)
    tokens = torch.randint(VOCABULARY, (SEQUENCES, LENGTH), generator=random)
    lengths = torch.randint(1, LENGTH // (rank + 1) + 2, (SEQUENCES, 1), generator=random)
    return tokens, (5 * tokens + 1) % VOCABULARY, torch.arange(LENGTH) < lengths


def token_losses(model: nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(tokens).transpose(1, 2), targets, reduction="none")


def metrics_of(
    model: nn.Module, losses: torch.Tensor, real: torch.Tensor
) -> dict[str, gatherd.Metric]:
    gradients = [parameter.grad for parameter in model.parameters()]
    return {
        "loss": gatherd.mean(losses, where=real),
        "tokens_per_s": gatherd.rate(real),
        "grad_norm": gatherd.norm(gradients),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    model = DistributedDataParallel(make_model().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    with gatherd.connect() as worker:
        for step in range(steps):
            with worker.timer("data"):
                tokens, targets, real = (
                    t.to(device, non_blocking=True) for t in make_batch(step, worker.rank)
                )
            with worker.timer("gradients"):
                losses = token_losses(model, tokens, targets)
                optimizer.zero_grad()
                torch.autograd.backward((losses * real).sum() / tokens.numel())
            worker.log(metrics_of(model, losses, real), step=step)
            optimizer.step()
        if worker.rank == 0:
            print(f"trained on {device.type}; see `gatherd tail {worker.dir}`")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
