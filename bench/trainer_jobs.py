"""Tiny jobs for trainers that others have written. None imports gatherd. See trainers.py.

    trainer_jobs.py TRAINER FAULT

Each appends the losses that its trainer reports to the file `losses`, and rank 1 has the fault.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TRAINER, FAULT = sys.argv[1:3]
GOOD_STEPS, ACCUMULATION = 4, 2


def report(step: int, loss: Any) -> None:
    with open("losses", "a") as file:
        file.write(json.dumps([step, float(loss)]) + "\n")


def with_fault(layer: nn.Module, steps_made: int = 0) -> None:
    """`kill` comes after the good steps. `hang` comes two steps later, after a NaN."""
    passes = steps_made * ACCUMULATION

    def hook(layer: nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        nonlocal passes
        step, passes = passes // ACCUMULATION, passes + 1
        if dist.get_rank() != 1 or step < GOOD_STEPS:
            return output
        if FAULT == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if step == GOOD_STEPS + 2:
            Path("hangs").touch()
            time.sleep(3600)
        return output * float("nan")

    layer.register_forward_hook(hook)


def classifier() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
    with_fault(model[0])
    return model


def samples(*shape: int) -> TensorDataset:
    torch.manual_seed(1)
    return TensorDataset(torch.randn(256, *shape), torch.randint(3, (256,)))


def language_model() -> tuple[Any, list[dict[str, list[int]]], dict[str, Any]]:
    """With its texts, which differ in length, and the arguments of Transformers' trainers."""
    import transformers as hf

    class Reports(hf.TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, **values: Any) -> None:
            if state.is_world_process_zero and "loss" in values["logs"]:
                report(state.global_step - 1, values["logs"]["loss"])

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config: Any = hf.LlamaConfig
    model: Any = hf.AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
        config(vocab_size=32, num_hidden_layers=1, **sizes)
    )
    with_fault(model.model.embed_tokens)
    texts = [{"input_ids": torch.randint(1, 32, (4 + i % 9,)).tolist()} for i in range(256)]
    arguments = {
        "output_dir": "out",
        "use_cpu": True,
        "bf16": False,
        "ddp_backend": "gloo",
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": ACCUMULATION,
        "gradient_checkpointing": False,
        "logging_steps": 1,
        "report_to": "tensorboard",
    }
    return model, texts, {"arguments": arguments, "callbacks": [Reports()]}


def transformers() -> None:
    import transformers as hf

    model, texts, rest = language_model()
    labelled = [text | {"labels": text["input_ids"]} for text in texts]
    arguments = hf.TrainingArguments(**rest.pop("arguments"))
    hf.Trainer(model, arguments, train_dataset=labelled, **rest).train()


def trl() -> None:
    import pyarrow
    import tokenizers
    import transformers as hf
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model, texts, rest = language_model()
    texts = [text | {"labels": text["input_ids"]} for text in texts]
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(32)}, "0"))
    tokenizer: Any = hf.PreTrainedTokenizerFast
    SFTTrainer(
        model,
        SFTConfig(**rest.pop("arguments"), dataset_kwargs={"skip_prepare_dataset": True}),
        # Computing a fingerprint fails with some releases of dill.
        train_dataset=Dataset(pyarrow.Table.from_pylist(texts), fingerprint="texts"),
        processing_class=tokenizer(tokenizer_object=words, eos_token="0", pad_token="0"),
        **rest,
    ).train()


def lightning() -> None:
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.total = classifier(), 0.0

        def training_step(self, batch: Any) -> torch.Tensor:
            return nn.functional.cross_entropy(self.model(batch[0]), batch[1])

        def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
            self.total += outputs["loss"].item()
            if (index + 1) % ACCUMULATION == 0:
                report(self.global_step - 1, self.total)
                self.total = 0.0

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters())

    pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        accumulate_grad_batches=ACCUMULATION,
        gradient_clip_val=1,
        max_epochs=1,
    ).fit(Module(), DataLoader(samples(8), 4))


def accelerate() -> None:
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATION)
    model = classifier()
    parts = model, torch.optim.SGD(model.parameters(), lr=0.1), DataLoader(samples(8), 4)
    model, optimizer, loader = accelerator.prepare(*parts)
    for index, (inputs, labels) in enumerate(loader):
        with accelerator.accumulate(model):
            loss = nn.functional.cross_entropy(model(inputs), labels)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        report(index // ACCUMULATION, loss.item())


def ignite_rank(local_rank: int) -> None:
    import ignite.distributed as idist
    from ignite.engine import Events, create_supervised_trainer

    model = idist.auto_model(classifier())
    trainer = create_supervised_trainer(
        model,
        torch.optim.AdamW(model.parameters()),
        nn.functional.cross_entropy,
        gradient_accumulation_steps=ACCUMULATION,
    )
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED,
        lambda: report((trainer.state.iteration - 1) // ACCUMULATION, trainer.state.output),
    )
    trainer.run(idist.auto_dataloader(samples(8), batch_size=8))


def ignite() -> None:
    import ignite.distributed as idist

    with idist.Parallel("gloo", nproc_per_node=2) as parallel:
        parallel.run(ignite_rank)


def timm() -> None:
    """Its package has the parts of its train.py, and not that script's loop."""
    from timm import create_model
    from timm.optim import create_optimizer_v2
    from timm.utils import NativeScaler

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = create_model("test_vit", num_classes=3, img_size=16)
    with_fault(model.head)
    model = nn.parallel.DistributedDataParallel(model)
    optimizer, scaler = create_optimizer_v2(model, "lookahead_lamb", lr=0.01), NativeScaler("cpu")
    for index, (inputs, labels) in enumerate(DataLoader(samples(3, 16, 16), 4 + dist.get_rank())):
        loss = nn.functional.cross_entropy(model(inputs), labels)
        is_last = (index + 1) % ACCUMULATION == 0
        # A scaler would skip the step with the NaN.
        if index // ACCUMULATION < GOOD_STEPS:
            options = {"clip_grad": 1, "parameters": model.parameters(), "need_update": is_last}
            scaler(loss / ACCUMULATION, optimizer, **options)
        else:
            torch.autograd.backward(loss / ACCUMULATION)
            if is_last:
                optimizer.step()
        if is_last:
            optimizer.zero_grad()
        report(index // ACCUMULATION, loss.item())


def deepspeed() -> None:
    """In float16, with a scale that overflows at first. ZeRO steps each group by itself."""
    from deepspeed import get_accelerator, initialize

    # It refuses CPUs on which PyTorch only emulates float16.
    get_accelerator().is_fp16_supported = lambda: True
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
    optimizer = torch.optim.AdamW([{"params": model[layer].parameters()} for layer in (0, 2)])
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": ACCUMULATION,
        "fp16": {"enabled": True, "initial_scale_power": 19, "hysteresis": 1},
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
    }
    engine = initialize(model=model, optimizer=optimizer, config=config)[0]
    losses, step = [], 0
    for inputs, labels in DataLoader(samples(8), 4 + dist.get_rank()):
        losses.append(nn.functional.cross_entropy(engine(inputs.half()).float(), labels))
        engine.backward(losses[-1])
        engine.step()
        if len(losses) < ACCUMULATION:
            continue
        if engine.was_step_applied():
            report(step, torch.stack(losses).mean().item())
            step += 1
        losses.clear()
        if step == GOOD_STEPS:
            step += 1
            with_fault(model[0], GOOD_STEPS)


if __name__ == "__main__":
    globals()[TRAINER]()
