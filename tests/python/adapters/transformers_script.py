"""Trains a tiny GPT-2 under a launcher, and saves what the trainer itself has logged."""

import itertools
import json
from pathlib import Path

import torch
import transformers

from gatherd.integrations.transformers import GatherdCallback

config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
torch.manual_seed(0)
evaluations = itertools.count()
samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(16, (16, 8))]
arguments = transformers.TrainingArguments(
    output_dir="out",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=4,
    per_device_train_batch_size=2,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    report_to=[],
    disable_tqdm=True,
)
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    arguments,
    train_dataset=samples,
    eval_dataset=samples,
    callbacks=[GatherdCallback()],
    compute_metrics=lambda _: {"per_class": [0.25, 0.5, next(evaluations)]},
)
trainer.train()
for _ in range(2):
    trainer.evaluate(metric_key_prefix="test")
if trainer.is_world_process_zero():
    Path("history.json").write_text(json.dumps(trainer.state.log_history))
torch.distributed.destroy_process_group()
