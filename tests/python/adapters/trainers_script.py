"""Runs Transformers' and Lightning's trainers on 1, 2 and 4 ranks, into `SCENARIO-RANKS/`.

The ranks are forks, so that the frameworks are imported once.
"""

import json
import multiprocessing
import os
import socket
import sys
import warnings
from pathlib import Path

import lightning
import torch
import transformers

import gatherd
from gatherd.integrations.lightning import GatherdLogger
from gatherd.integrations.transformers import GatherdCallback
from harness import wait_for

GLOBAL_BATCH = 16
CONFIG = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
CONFIG.update({"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})
GPT2 = transformers.GPT2LMHeadModel


def place():
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def save(name, content):
    if place()[0] == 0:
        Path(f"{name}-{place()[1]}.json").write_text(json.dumps(content))


def texts_of_uneven_lengths():
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(16, (6 * GLOBAL_BATCH, 8), generator=generator)
    lengths = torch.randint(2, 9, (len(tokens), 1), generator=generator)
    labels = tokens.masked_fill(torch.arange(8) >= lengths, -100)
    return [{"input_ids": a, "labels": b} for a, b in zip(tokens, labels, strict=True)]


def hugging_face(name, callbacks, kind=transformers.Trainer, **options):
    size = place()[1]
    microbatches = 1 if size == 1 else 2
    usual = {
        "use_cpu": True,
        "ddp_backend": "gloo" if size > 1 else None,
        "num_train_epochs": 1,
        "per_device_train_batch_size": GLOBAL_BATCH // size // microbatches,
        "gradient_accumulation_steps": microbatches,
        "optim": "sgd",
        "learning_rate": 0.5,
        "logging_steps": 1 if size == 1 else 5,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    texts = texts_of_uneven_lengths()
    return kind(
        model_init=lambda: GPT2(CONFIG),
        args=transformers.TrainingArguments(f"{name}-{size}", **usual | options),
        train_dataset=texts,
        eval_dataset={"short": texts[:4], "long": texts[:8]},
        callbacks=callbacks,
    )


def transformers_losses():
    # If each rank divides by its own count the gradients differ, so the weights have to stay.
    own_counts = {"average_tokens_across_devices": False, "learning_rate": 0.0}
    for name, options in (("own_counts", own_counts), ("tokens", {})):
        trainer = hugging_face(name, [GatherdCallback()], **options)
        trainer.train()
        save(name, trainer.state.log_history)
    assert "get_batch_samples" not in vars(trainer)
    if place()[1] == 2:
        alone = hugging_face("alone", [])
        alone.train()
        assert all(map(torch.equal, alone.model.parameters(), trainer.model.parameters()))


# The step at which rank 1 has a bad microbatch, counted from 1, and its factor.
FAULTS = {"nan": (4, float("nan")), "spike": (6, 1e8)}


def transformers_faults():
    class Trainer(transformers.Trainer):
        def compute_loss(self, *args, **kwargs):
            is_first_microbatch = not self.accelerator.sync_gradients
            is_bad = (place()[0], self.state.global_step + 1) == (1, step) and is_first_microbatch
            return super().compute_loss(*args, **kwargs) * (factor if is_bad else 1)

    for name in FAULTS:
        step, factor = FAULTS[name]
        hugging_face(name, [GatherdCallback()], Trainer).train()


def transformers_evaluations():
    class Reader(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, metrics, **kwargs):
            key = next(iter(metrics))
            wait_for(
                lambda: any(
                    row["step"] == state.global_step and key in row["metrics"]
                    for row in gatherd.read(f"{args.output_dir}/gatherd")
                ),
                "the evaluation's row",
            )

    for name, strict in (("evaluations", False), ("strict", True)):
        callbacks = [GatherdCallback(strict=strict), Reader()]
        hugging_face(name, callbacks, eval_strategy="steps", eval_steps=3).train()


def transformers_search():
    trainer = hugging_face("search", [GatherdCallback()])
    trainer.hyperparameter_search(
        lambda trial: {"max_steps": trial.suggest_int("max_steps", *[trial.number + 1] * 2)},
        lambda metrics: metrics["eval_long_loss"],
        n_trials=3,
        backend="optuna",
    )
    trainer.args.max_steps = 4
    trainer.train()


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3, 1)
        self.losses = []

    def training_step(self, batch, index):
        loss = self.layer(batch).square().mean()
        self.losses.append(loss.item())
        self.log("loss", loss, sync_dist=True)
        self.log("samples", float(len(batch)), reduce_fx="sum", on_epoch=True)
        self.log("largest", batch.max(), reduce_fx="max")
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(name, model, samples, microbatches, **options):
    size = place()[1]
    usual = {
        "logger": GatherdLogger(f"{name}-{size}"),
        "accelerator": "cpu",
        "devices": size,
        "strategy": "ddp" if size > 1 else "auto",
        "max_epochs": 1,
        "log_every_n_steps": 1,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    trainer = lightning.Trainer(accumulate_grad_batches=microbatches, **usual | options)
    data = torch.randn(samples, 3, generator=torch.Generator().manual_seed(0))
    in_order = torch.utils.data.DistributedSampler(data, size, place()[0], shuffle=False)
    loader = torch.utils.data.DataLoader(data, GLOBAL_BATCH // size // microbatches, None, in_order)
    trainer.fit(model, loader, loader if "val_check_interval" in options else None)
    return model


def lightning_losses():
    microbatches = 1 if place()[1] == 1 else 2
    # The last step has only one microbatch.
    model = fit("regression", Regression(), 56, microbatches)
    save("regression", model.losses)
    alone = fit("alone", Regression(), 56, microbatches, logger=False)
    assert all(map(torch.equal, alone.parameters(), model.parameters()))
    # Its microbatches differ in size.
    save("ragged", fit("ragged", Regression(), 12, microbatches).losses)


def lightning_counts():
    class Model(Regression):
        def training_step(self, batch, index):
            self.log("loss", index % 4 + 1.0)
            self.log("tokens", 10.0, reduce_fx="sum")
            self.log("of_rank_0", 10.0, reduce_fx="sum", rank_zero_only=True)
            return self.layer(batch).sum()

    fit("counts", Model(), 32, 4)


def lightning_faults():
    class Model(Regression):
        def training_step(self, batch, index):
            is_bad = (self.global_rank, index) == (1, 2 * (step - 1))
            return self.layer(batch).square().mean() * (factor if is_bad else 1)

    for name in FAULTS:
        step, factor = FAULTS[name]
        fit(f"lightning_{name}", Model(), 96, 2, log_every_n_steps=50)


def lightning_scaler_and_validation():
    class Model(Regression):
        def on_after_backward(self):
            if self.global_step == 1:
                self.layer.bias.grad.fill_(float("inf"))

        def validation_step(self, batch, index):
            self.log("seen", 1.0, reduce_fx="sum")

        def on_train_epoch_end(self):
            run = self.logger.log_dir
            wait_for(lambda: any(row["phase"] == "val" for row in gatherd.read(run)), "its row")

    scaler = torch.amp.GradScaler("cpu", init_scale=256)
    precision = lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)
    fit("scaler", Model(), 48, 2, plugins=[precision], val_check_interval=1.0)


def lightning_changed():
    class Model(Regression):
        def on_train_start(self):
            # As if a later version filled its results by another way.
            del self.trainer._results.update_metrics

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit("changed", Model(), 32, 1)
    assert sum("cannot read this version" in str(one.message) for one in caught) == 1


def run_rank(rank, size, port, scenarios):
    if size > 1:
        variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        variables |= {"GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": port}
        os.environ.update({name: str(value) for name, value in variables.items()})
    for scenario in scenarios:
        scenario()


def run_job(size, *scenarios):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        process = multiprocessing.get_context("fork").Process
        arguments = size, reserved.getsockname()[1], scenarios
        ranks = [process(target=run_rank, args=(rank, *arguments)) for rank in range(size)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    if any(rank.exitcode for rank in ranks):
        sys.exit(f"the job of {size} ranks has failed")


if __name__ == "__main__":
    losses = transformers_losses, lightning_losses
    run_job(1, *losses)
    run_job(4, *losses)
    run_job(
        2,
        *losses,
        transformers_faults,
        transformers_evaluations,
        transformers_search,
        lightning_counts,
        lightning_faults,
        lightning_scaler_and_validation,
        lightning_changed,
    )
