"""Several trainers in one process, as in a k-fold loop or a notebook."""

import contextlib
import json
from pathlib import Path

import pytest
import torch

import gatherd
from gatherd._worker import open_workers
from harness import wait_for

pytestmark = pytest.mark.filterwarnings("ignore")


def outcomes(dirs):
    for worker in open_workers():
        worker.close()

    def ended():
        runs = [json.loads(Path(dir, "run.json").read_text())["attempts"] for dir in dirs]
        return all(run and run[-1]["outcome"] != "running" for run in runs) and runs

    return [[(one["outcome"], one["config"]) for one in run] for run in wait_for(ended)]


def fit(fold, fails=False, dir=None, **options):
    import lightning

    from gatherd.integrations.lightning import GatherdLogger

    class Model(lightning.LightningModule):
        def __init__(self, fold):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, index):
            self.log("fold", float(fold))
            if fails and index == 1:
                raise ValueError("a bad batch")
            return self.layer(batch).sum()

        def validation_step(self, batch, index):
            self.log_dict({"step": 7.0, "acc": 0.5})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=GatherdLogger(dir),
        max_epochs=1,
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    loader = torch.utils.data.DataLoader(torch.ones(2, 1))
    with pytest.raises(ValueError, match="bad batch") if fails else contextlib.nullcontext():
        trainer.fit(Model(fold), loader, loader)
    return trainer


@pytest.mark.parametrize("given", [None, "runs/given"])
def test_each_lightning_trainer_has_a_run_of_its_own(monkeypatch, given):
    if given:
        monkeypatch.setenv("GATHERD_DIR", given)
    trainers = [fit(fold, fails=fold == 1) for fold in range(3)]
    dirs = [trainer.log_dir for trainer in trainers]
    assert outcomes(dirs) == [
        [(outcome, {"fold": fold})]
        for fold, outcome in enumerate(["completed", "failed", "completed"])
    ]
    for fold, dir in enumerate(dirs):
        assert set(gatherd.table(dir).query("phase == 'train'")["fold"]) == {fold}
    assert trainers[2].checkpoint_callback.best_model_path.startswith(dirs[2] + "/")
    assert gatherd.table(dirs[0]).query("acc == 0.5")[["phase", "step"]].values.tolist() == [
        ["val", 7]
    ]
    assert not given or dirs[0] == str(Path(given).absolute())


def test_trainers_with_one_dir_are_its_attempts_and_share_the_scripts_worker():
    for fold in range(2):
        fit(fold, dir="same")
    with gatherd.connect(dir="own"):
        assert Path(fit(2).log_dir).name == "own"
    assert outcomes(["same", "own"]) == [
        [("completed", {"fold": 0}), ("completed", {"fold": 1})],
        [("completed", {"fold": 2})],
    ]


def test_private_state_of_lightning_that_has_gone_is_named():
    from gatherd.integrations._lightning_results import Results

    trainer = fit(0)
    del trainer.test_loop._results
    with pytest.warns(UserWarning, match="cannot read this version of Lightning .*_results"):
        assert Results(trainer).read(trainer, {"x": 1, "epoch": 0}) == ({"x": 1, "epoch": 0}, False)
    assert outcomes([trainer.log_dir])[0][0][0] == "completed"


def test_each_trainer_of_transformers_has_the_run_in_its_output_dir():
    import transformers

    from gatherd.integrations.transformers import GatherdCallback

    class Failing(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if args.max_steps == 2:
                raise ValueError("a bad batch")

    config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(16, (16, 8))]
    for steps in (1, 2, 3):
        arguments = transformers.TrainingArguments(
            f"out{steps}",
            use_cpu=True,
            max_steps=steps,
            logging_steps=1,
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            transformers.GPT2LMHeadModel(config),
            arguments,
            train_dataset=samples,
            callbacks=[GatherdCallback(), Failing()],
        )
        with contextlib.suppress(ValueError):
            trainer.train()
    runs = outcomes([f"out{steps}/gatherd" for steps in (1, 2, 3)])
    assert [[(outcome, config["max_steps"]) for outcome, config in run] for run in runs] == [
        [("completed", 1)],
        [("failed", 2)],
        [("completed", 3)],
    ]
    assert gatherd.table("out3/gatherd")["step"].tolist() == [1, 2, 3]
