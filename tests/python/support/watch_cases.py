"""A small model, its training, and the statistics that one process gets from it by plain hooks."""

import collections
import math

import torch
from torch import nn

STEPS, EVERY, MICROBATCHES = 5, 2, 2


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(6), nn.Linear(6, 12)
        self.relu, self.down = nn.ReLU(), nn.Linear(12, 6)

    def forward(self, x):
        return x + self.down(self.relu(self.up(self.norm(x))))


class Net(nn.Module):
    def __init__(self, tied=False):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(7, 6)
        self.layers = nn.Sequential(Layer(), Layer())
        self.head = nn.Linear(6, 7, bias=False)
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.layers(self.embed(tokens)))


def loss_of(model, step, microbatch, data_rank):
    generator = torch.Generator().manual_seed(100 * step + 10 * microbatch + data_rank)
    tokens = torch.randint(7, (3, 5), generator=generator).to(next(model.parameters()).device)
    return nn.functional.cross_entropy(model(tokens[:, 1:]).transpose(1, 2), tokens[:, :-1])


def optimizer_of(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.1, **options)


def train(w, model, data_rank=0, phase="train", steps=STEPS, **options):
    optimizer = optimizer_of(model)
    watch = w.watch(model, optimizer, **{"every": EVERY} | options)
    for step in range(steps):
        optimizer.zero_grad()
        for microbatch in range(MICROBATCHES):
            loss_of(model, step, microbatch, data_rank).backward()
        optimizer.step()
        w.log({"step": step}, step=step, phase=phase, commit=True)
    watch.remove()


class Reference:
    """Keeps every output of a plain model's leaves."""

    def __init__(self, model):
        self.model, self.outputs = model, collections.defaultdict(list)
        for name, module in model.named_modules():
            if not list(module.children()):
                module.register_forward_hook(
                    lambda _, __, out, name=name: self.outputs[name].append(out.detach().clone())
                )

    def take(self):
        tensors = {
            f"act/{name}": torch.cat([out.ravel() for out in outs])
            for name, outs in self.outputs.items()
        }
        self.outputs.clear()
        for name, parameter in self.model.named_parameters():
            tensors |= {f"weight/{name}": parameter, f"grad/{name}": parameter.grad}
        statistics = {}
        for stem, tensor in tensors.items():
            x = tensor.detach().double()
            values = x.norm(), x.mean(), x.std(correction=0), x.abs().max()
            for name, value in zip(("norm", "mean", "std", "absmax"), values, strict=True):
                statistics[f"{stem}/{name}"] = value.item()
        return statistics


def expected_rows(data_ranks=1, tied=False):
    model = Net(tied)
    reference, optimizer, rows = Reference(model), optimizer_of(model), []
    for step in range(STEPS):
        optimizer.zero_grad()
        for microbatch in range(MICROBATCHES):
            for data_rank in range(data_ranks):
                (loss_of(model, step, microbatch, data_rank) / data_ranks).backward()
        statistics = reference.take()
        rows.append({"step": step} | (statistics if step % EVERY == 0 else {}))
        optimizer.step()
    return rows


def assert_rows(rows, expected):
    assert len(rows) == len(expected)
    for row, want in zip(rows, expected, strict=True):
        assert row.keys() == want.keys(), sorted(row.keys() ^ want.keys())
        far = {
            key: (row[key], want[key])
            for key in want
            if not math.isclose(row[key], want[key], rel_tol=1e-4, abs_tol=2e-6)
        }
        assert not far, far
