"""The names that the manual's Python snippets take for granted."""

import types

import numpy as np

import gatherd

loader = [types.SimpleNamespace(tokens=tokens) for tokens in (3, 5)]
batches = iter(loader)
lr, loss, step = 0.1, 0.5, 0
correct, real = np.array([True, False, True]), np.array([True, True, False])


def train_step(batch):
    return np.float32(1 / batch.tokens)


def for_snippet(code):
    names = dict(globals())
    if "w." in code and "gatherd.connect" not in code:
        names["w"] = gatherd.connect(dir="runs/exp1")
    if "Trainer" in code or "torchmetrics" in code:
        import lightning
        import torch
        import torchmetrics
        import transformers

        metrics = torchmetrics.SumMetric()
        metrics.update(1)
        arguments = transformers.TrainingArguments("out", use_cpu=True, report_to=[])
        names |= {
            "lightning": lightning,
            "transformers": transformers,
            "model": torch.nn.Linear(1, 1),
            "arguments": arguments,
            "metrics": metrics,
        }
    return names
