"""Trains a small byte-level language model on Python's own help texts, sharded and compiled.

    gatherd run -n 4 --dir runs/lm -- python examples/language_model.py
    torchrun --nproc-per-node 4 examples/language_model.py

Pairs of ranks split the model by tensor parallelism, and FSDP2 shards it over the pairs. It uses
one GPU per rank if there are enough, and else the CPU. Nothing that it logs is ever `.item()`.
"""

import argparse
import os
import random
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import gatherd

BYTES, WIDTH, HEAD_WIDTH, LAYERS = 256, 64, 16, 2
LENGTH, LINES, MICROBATCHES = 72, 8, 2
TEXT = [
    line.strip().encode()[: LENGTH + 1]
    for _, topic in sorted(topics.items())
    for line in topic.splitlines()
    if len(line.strip()) > 1
]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.query, self.key, self.value, self.mix = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.up, self.gelu, self.down = (
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            projection(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        output: torch.Tensor = x + self.down(self.gelu(self.up(self.mlp_norm(x))))
        return output


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.bytes, self.places = nn.Embedding(BYTES, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, BYTES)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The loss of each token."""
        x = self.bytes(tokens) + self.places(torch.arange(LENGTH, device=tokens.device))
        logits = self.head(self.norm(self.blocks(x)))
        return nn.functional.cross_entropy(logits.transpose(1, 2), targets, reduction="none")


class Batch(NamedTuple):
    tokens: torch.Tensor
    targets: torch.Tensor
    # Which tokens are not padding.
    real: torch.Tensor
    lengths: torch.Tensor


def make_batch(step: int, microbatch: int, data_rank: int) -> Batch:
    lines = random.Random(f"{step} {microbatch} {data_rank}").sample(TEXT, LINES)
    padded = torch.tensor([list(line.ljust(LENGTH + 1, b"\0")) for line in lines])
    lengths = torch.tensor([len(line) - 1 for line in lines])
    return Batch(padded[:, :-1], padded[:, 1:], torch.arange(LENGTH) < lengths[:, None], lengths)


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)


def objective(losses: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    return (losses * real).mean() / MICROBATCHES


def parallelize(model: Model, mesh: DeviceMesh, compiled: bool) -> None:
    for block in model.blocks:
        plan: dict[str, Any] = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        plan |= {name: RowwiseParallel() for name in ("mix", "down")}
        parallelize_module(block, mesh["tensor"], plan)
        if compiled:
            block.compile(fullgraph=True)
        fully_shard(block, mesh=mesh["data"])
    fully_shard(model, mesh=mesh["data"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--watch-every", type=int, default=20)
    parser.add_argument("--tensor-parallel", type=int, default=2)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    shape = dist.get_world_size() // args.tensor_parallel, args.tensor_parallel
    mesh = init_device_mesh(device.type, shape, mesh_dim_names=("data", "tensor"))
    model = Model().to(device)
    parallelize(model, mesh, args.compile)
    optimizer = make_optimizer(model)

    with gatherd.connect(config=args) as w:
        w.watch(model, optimizer, every=args.watch_every)
        for step in range(args.steps):
            optimizer.zero_grad()
            for microbatch in range(MICROBATCHES):
                batch = make_batch(step, microbatch, mesh["data"].get_local_rank())
                tokens, targets, real, lengths = (t.to(device, non_blocking=True) for t in batch)
                with w.timer("gradients", device=device):
                    losses = model(tokens, targets)
                    torch.autograd.backward(objective(losses, real))
                # Calls for one step fold together. The ranks of a pair have the same lines.
                metrics = {
                    "loss": gatherd.mean(losses, where=real),
                    "perplexity": gatherd.mean(losses, where=real, then="exp"),
                    "length": gatherd.quantiles(lengths, replicas=args.tensor_parallel),
                }
                w.log(metrics, step=step)
            optimizer.step()
            w.log({"grad_norm": gatherd.norm(p.grad for p in model.parameters())}, step=step)
        if w.rank == 0:
            print(f"trained on {device.type}; see `gatherd tail --keys 'loss,length/*' {w.dir}`")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
