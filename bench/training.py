"""One rank of the DDP example, which takes turns at no logging, `log`, and `all_reduce`."""

import json
import math
import statistics
import time
from functools import partial

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import ddp
import gatherd
from jobs import cpu_seconds, require
from timing import report, report_limit, seconds_of

TURNS, STEPS_PER_TURN = 60, 10


class Training:
    def __init__(self, worker: gatherd.Worker) -> None:
        self.worker = worker
        self.model = DistributedDataParallel(ddp.make_model())
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.02)
        self.step = 0
        self.seconds_in_log = 0.0

    def train(self, way: str, steps: int = STEPS_PER_TURN) -> None:
        for _ in range(steps):
            self.step += 1
            tokens, targets, real = ddp.make_batch(self.step, self.worker.rank)
            losses = ddp.token_losses(self.model, tokens, targets)
            self.optimizer.zero_grad()
            torch.autograd.backward((losses * real).sum() / tokens.numel())
            if way == "log":
                start = time.thread_time()
                self.worker.log(ddp.metrics_of(self.model, losses, real), step=self.step)
                self.seconds_in_log += time.thread_time() - start
            elif way == "all_reduce":
                self.all_reduce(losses, real)
            self.optimizer.step()

    def all_reduce(self, losses: torch.Tensor, real: torch.Tensor) -> tuple[float, float]:
        packed = torch.stack([(losses.detach() * real).sum(), real.sum()])
        dist.all_reduce(packed)
        total, count = packed.tolist()
        gradients = [
            parameter.grad for parameter in self.model.parameters() if parameter.grad is not None
        ]
        return total / count, float(torch.nn.utils.get_total_norm(gradients))


def background_seconds(worker: gatherd.Worker) -> float:
    """The CPU time of this rank's own threads of gatherd and libzmq, and on rank 0 of the chief."""
    chief = json.loads((worker.dir / "chief.json").read_text())["pid"]
    return cpu_seconds("self", ("gatherd", "ZMQ")) + (cpu_seconds(chief) if worker.rank == 0 else 0)


def main() -> None:
    dist.init_process_group("gloo")
    with gatherd.connect() as worker:
        training = Training(worker)
        training.train("nothing")
        while (
            worker.reduce(
                {
                    "s": gatherd.min(
                        min(seconds_of(partial(training.train, "nothing", 1)) for _ in range(10))
                    )
                }
            )["s"]
            < 0.01
        ):
            ddp.SEQUENCES = math.ceil(1.3 * ddp.SEQUENCES)
        turns: dict[str, list[float]] = {"nothing": [], "log": [], "all_reduce": []}
        for _ in range(TURNS):
            for way, seconds in turns.items():
                seconds.append(seconds_of(partial(training.train, way)) / STEPS_PER_TURN)
        training.seconds_in_log, before = 0, background_seconds(worker)
        elapsed = seconds_of(partial(training.train, "log", 300))
        spent = training.seconds_in_log + background_seconds(worker) - before
        shares = worker.reduce({"all": spent / elapsed, "call": training.seconds_in_log / elapsed})
        worker.log({}, step=training.step, commit=True)
        worker.flush()
        worker.reduce({}, step=0, phase="end")
    dist.destroy_process_group()
    if worker.rank == 0:
        losses = [
            row["metrics"]["loss"] for row in gatherd.read(worker.dir) if row["source"] == "log"
        ]
        require(
            len(losses) == TURNS * STEPS_PER_TURN + 300 and losses[-1] < losses[0], "the record"
        )
        plain = statistics.median(turns["nothing"])
        for way, target in (("log", 1.01), ("all_reduce", None)):
            # Neighbouring turns share the machine's speed of the moment.
            ratio = statistics.median(
                ours / peer for ours, peer in zip(turns[way], turns["nothing"], strict=True)
            )
            report(
                f"a DDP step, 2 ranks, with its metrics by `{way}`",
                ratio * plain,
                "no logging",
                plain,
                target,
            )
        report_limit(
            "the CPU time of `log`, its threads and the chief in it",
            100 * shares["all"],
            1,
            "% of the ranks' time",
        )
        report_limit("of that, the call itself", 100 * shares["call"], None, "% of the ranks' time")


if __name__ == "__main__":
    main()
