"""Reinforcement learning: the ranks train a policy, and rollout workers log as guests.

gatherd run -n 2 -- python examples/rollouts.py

Each rank has a pool of rollout workers. They are no ranks, so they may be slow, crash and be
replaced. They log under the policy version that they played with, however old it has become.
"""

import multiprocessing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gatherd

PAYOUT_CHANCES = np.array([0.2, 0.5, 0.8])
VERSIONS, ROLLOUTS, PULLS = 30, 3, 64

Array = NDArray[np.float64]


def play(run: Path, logits: Array, version: int, seed: int) -> Array:
    """Pulls the arms of a bandit, and returns the REINFORCE gradient."""
    random = np.random.default_rng([version, seed])
    chances = np.exp(logits) / np.exp(logits).sum()
    with gatherd.guest(dir=run, name="rollout") as guest:
        arms = random.choice(len(chances), PULLS, p=chances)
        rewards = random.random(PULLS) < PAYOUT_CHANCES[arms]
        guest.log({"reward": rewards, "pulls": gatherd.sum(PULLS)}, step=version)
    advantages = rewards - rewards.mean()
    return np.asarray(advantages @ (np.eye(len(chances))[arms] - chances) / PULLS)


def main() -> None:
    logits = np.zeros(len(PAYOUT_CHANCES))
    with multiprocessing.Pool(ROLLOUTS) as pool, gatherd.connect() as worker:
        for version in range(VERSIONS):
            seeds = range(worker.rank * ROLLOUTS, (worker.rank + 1) * ROLLOUTS)
            gradients = pool.starmap(play, [(worker.dir, logits, version, seed) for seed in seeds])
            gradient = worker.allreduce(np.mean(gradients, axis=0), "mean")
            logits += 2 * gradient
            worker.log({"grad_norm": gatherd.norm(gradient)}, version)


if __name__ == "__main__":
    main()
