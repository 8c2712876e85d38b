"""Saves and stops on all ranks at the same step, when any one gets SIGTERM or SIGUSR1.

gatherd run -n 2 -- python examples/preemption.py     # then signal one rank, or the launcher
"""

import itertools
import signal
import time
from types import FrameType

import gatherd

STEPS_PER_VOTE = 10


def main() -> None:
    preempted = False

    def note_signal(number: int, frame: FrameType | None) -> None:
        nonlocal preempted
        preempted = True

    signal.signal(signal.SIGTERM, note_signal)
    signal.signal(signal.SIGUSR1, note_signal)
    with gatherd.connect() as worker:
        for step in itertools.count():
            time.sleep(0.01)  # Stands for a training step.
            worker.log({"loss": 1 / (step + 1)}, step=step)
            if step % STEPS_PER_VOTE != 0:
                continue
            # A signal reaches ranks at different steps. The greatest of bools is the vote "any".
            if worker.reduce({"stop": gatherd.max(preempted)})["stop"]:
                print(f"saving a checkpoint at step {step}")
                break


if __name__ == "__main__":
    main()
