"""Fits on two processes that Lightning starts itself, with the strategy in argv."""

import sys

import lightning
import torch

from gatherd.integrations.lightning import GatherdLogger


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        self.log("x", 10.0 * index + self.global_rank)
        return self.layer(batch).sum()

    def validation_step(self, batch, index):
        self.log("y", 2.0 * self.global_rank, on_step=True, on_epoch=True, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=sys.argv[1],
        logger=GatherdLogger(),
        max_epochs=2,
        log_every_n_steps=1,
        enable_progress_bar=False,
    )
    samples = torch.ones(6, 1)
    trainer.fit(
        Model(),
        torch.utils.data.DataLoader(samples),
        torch.utils.data.DataLoader(samples.repeat(2, 1)),
    )
