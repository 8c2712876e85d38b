"""Trains a classifier on scikit-learn's handwritten digits, data-parallel with uneven shards.

    gatherd run -n 4 --dir runs/digits -- python examples/digits.py

Every step covers the same samples on any number of ranks, so the numbers are those of one process.
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import gatherd

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]

PIXELS, HIDDEN, CLASSES = 64, 32, 10
TRAINING_SAMPLES = 1400
BATCH = 100
LEARNING_RATE = 0.5


class Network:
    """One hidden layer. The parameters are views of one vector, so one allreduce covers them."""

    def __init__(self) -> None:
        self.parameters = np.random.default_rng(0).normal(0, 0.1, (PIXELS + CLASSES) * HIDDEN)
        self.first = self.parameters[: PIXELS * HIDDEN].reshape(PIXELS, HIDDEN)
        self.second = self.parameters[PIXELS * HIDDEN :].reshape(HIDDEN, CLASSES)

    def evaluate(self, images: Floats, labels: Labels) -> tuple[Floats, NDArray[np.bool_], Floats]:
        """Each sample's loss, whether it is classified right, and the summed gradient."""
        hidden = np.tanh(images @ self.first)
        scores = hidden @ self.second
        probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        losses = -np.log(probabilities[np.arange(len(labels)), labels])
        at_scores = probabilities - np.eye(CLASSES)[labels]
        at_hidden = (at_scores @ self.second.T) * (1 - hidden**2)
        gradient = np.concatenate([(images.T @ at_hidden).ravel(), (hidden.T @ at_scores).ravel()])
        return losses, scores.argmax(axis=1) == labels, gradient


def shuffled_digits() -> tuple[Floats, Labels]:
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return images[order] / 16, labels[order]


def share_of(samples: range, rank: int, world_size: int) -> slice:
    """Rank r gets r + 1 parts, so that a mean of the ranks' means would be wrong."""
    bounds = np.cumsum(range(world_size + 1)) * len(samples) // sum(range(world_size + 1))
    return slice(samples.start + bounds[rank], samples.start + bounds[rank + 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--pause", type=float, default=0, help="seconds per step, for watching")
    arguments = parser.parse_args()
    images, labels = shuffled_digits()
    network = Network()
    step = 0

    with gatherd.connect() as worker:
        for _ in range(arguments.epochs):
            for start in range(0, TRAINING_SAMPLES, BATCH):
                mine = share_of(range(start, start + BATCH), worker.rank, worker.world_size)
                losses, _, own_gradient = network.evaluate(images[mine], labels[mine])
                gradient = worker.allreduce(own_gradient) / BATCH
                network.parameters -= LEARNING_RATE * gradient
                step += 1
                metrics = {
                    "loss": gatherd.mean(losses),
                    "samples_per_s": gatherd.rate(len(losses)),
                    "grad_norm": gatherd.norm(gradient),
                }
                worker.log(metrics, step=step, commit=True)
                time.sleep(arguments.pause)

            mine = share_of(range(TRAINING_SAMPLES, len(labels)), worker.rank, worker.world_size)
            losses, correct, _ = network.evaluate(images[mine], labels[mine])
            result = worker.reduce({"loss": losses, "accuracy": correct}, step=step, phase="val")
            if worker.rank == 0:
                print(f"step {step}: validation accuracy {result['accuracy']:.1%}")


if __name__ == "__main__":
    main()
