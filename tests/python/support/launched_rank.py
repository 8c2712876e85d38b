"""A training script as users write it: all that it knows of its job comes from the launcher.

It logs step `world_size`. FAIL_FIRST makes the last rank crash in its first life, and with
HOLD_BELOW a job of fewer ranks goes on until it is stopped.
"""

import os
import sys
import time

import gatherd


def train(**options):
    with gatherd.connect(**{"timeout": 60, "connect_timeout": 60, **options}) as w:
        total = w.reduce({"ranks": gatherd.sum(2**w.rank)}, step=w.world_size, phase="val")
        assert total == {"ranks": 2**w.world_size - 1}
        if "FAIL_FIRST" in os.environ and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            if w.rank == w.world_size - 1:
                os._exit(1)
            time.sleep(600)
        if w.world_size < int(os.environ.get("HOLD_BELOW", "0")):
            time.sleep(600)


def spawned(rank):
    train(rank=rank, world_size=2)


if __name__ == "__main__":
    if sys.argv[1:] == ["spawn"]:
        import torch.multiprocessing

        torch.multiprocessing.spawn(spawned, nprocs=2)
    else:
        train()
