"""Fits on two processes that Lightning starts itself, with the strategy in argv."""

import sys

import lightning
import torch

from gatherd.integrations.lightning import GatherdLogger


class Model(lightning.LightningModule):
    def __init__(self, width=1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        self.log("x", 10.0 * index + self.global_rank)
        return self.layer(batch).sum()

    def validation_step(self, batch, index):
        self.log("y", 2.0 * self.global_rank, on_step=True, on_epoch=True, batch_size=1)
        rank = self.global_rank
        for sync_dist in (False, True):
            options = {"on_step": True, "on_epoch": True, "sync_dist": sync_dist}
            # The sizes add up to no multiple of the ranks, which Lightning's own mean needs.
            size = (9, 2 + (index == 0))[rank]
            self.log(f"acc/{sync_dist}", 1.0 - rank, batch_size=size, **options)
            self.log(f"sum/{sync_dist}", 3.0, reduce_fx="sum", **options)
            self.log(f"max/{sync_dist}", (1.0, 9.0)[rank], reduce_fx="max", **options)
            self.log(f"min/{sync_dist}", (1.0, 9.0)[rank], reduce_fx=torch.min, **options)
        self.log("of_rank_0", 5.0 + rank, reduce_fx="sum", rank_zero_only=True)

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
    if trainer.is_global_zero:
        print("log_dir is", trainer.logger.save_dir)
