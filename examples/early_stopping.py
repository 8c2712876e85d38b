"""Stops all ranks in the same epoch, once no rank's validation loss improves any more.

gatherd run -n 3 -- python examples/early_stopping.py
"""

import math

import gatherd

PATIENCE = 3


def validation_loss(epoch: int, rank: int) -> float:
    """Stands for training and evaluating. Each rank's shard begins to overfit at another time."""
    return 1 + (epoch - 5 - rank) ** 2 / 100


def main() -> None:
    with gatherd.connect() as worker:
        best, best_epoch = math.inf, 0
        for epoch in range(100):
            loss = validation_loss(epoch, worker.rank)
            if loss < best:
                best, best_epoch = loss, epoch
            # The least of some bools is the vote "all". Every rank gets the same answer.
            metrics = {"loss": loss, "stop": gatherd.min(epoch - best_epoch >= PATIENCE)}
            if worker.reduce(metrics, step=epoch, phase="val")["stop"]:
                print(f"stopping after epoch {epoch}")
                break


if __name__ == "__main__":
    main()
