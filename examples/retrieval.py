"""Scores nearest-neighbour retrieval on embeddings that the ranks compute in padded shards.

    gatherd run -n 4 --dir runs/retrieval -- python examples/retrieval.py

A distributed sampler repeats samples so that all ranks get as many, and a repeat would be its own
twin's nearest neighbour. `unique_by` drops the repeats, which gives exactly one process's score.
"""

import math

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import gatherd


def padded_shard(samples: int, rank: int, world_size: int) -> NDArray[np.int64]:
    padded = np.arange(math.ceil(samples / world_size) * world_size) % samples
    return padded[rank::world_size]


def embed(images: NDArray[np.float64]) -> NDArray[np.float32]:
    """The ink in each row and each column of an image."""
    squares = images.reshape(-1, 8, 8)
    return np.hstack([squares.sum(axis=1), squares.sum(axis=2)]).astype(np.float32)


def precision_at_1(embeddings: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    distances = (embeddings**2).sum(axis=1) - 2 * embeddings @ embeddings.T
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(labels[distances.argmin(axis=1)] == labels))


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    with gatherd.connect() as worker:
        ids = padded_shard(len(labels), worker.rank, worker.world_size)
        shard = {"id": ids, "embedding": embed(images[ids]), "label": labels[ids]}
        merged = worker.merge(shard, unique_by="id", dst=0)
        score = precision_at_1(merged["embedding"], merged["label"]) if merged else None
        result = worker.reduce({"precision_at_1": score}, step=0, phase="test")
        if merged:
            print(f"precision at 1 over {len(merged['id'])} images: {result['precision_at_1']:.4f}")


if __name__ == "__main__":
    main()
