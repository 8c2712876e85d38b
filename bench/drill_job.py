"""One rank of a drill: a small PyTorch job in which a fault may be planted. See drills.py."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import queue
import random
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

import nccl_stand_in

PLAN = json.loads(sys.argv[1])
SCRATCH = Path(PLAN["scratch"])
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
WIDTH = 16
IS_UNEDITED = PLAN.get("under_exec", False)

if TYPE_CHECKING or not IS_UNEDITED:
    import gatherd

leaked: list[bytes] = []


class ShapeMismatch(Exception):
    """Its name is like that of an error which a peer's failure causes."""


def is_planted(fault: str, step: int, *, lasts: bool = False) -> bool:
    is_due = step >= PLAN["step"] if lasts else step == PLAN["step"]
    if (fault, RANK) != (PLAN["fault"], PLAN["rank"]) or not is_due:
        return False
    if step == PLAN["step"]:
        note_the_time()
    return True


def note_the_time() -> None:
    (SCRATCH / "planted").write_text(str(time.time()))


def load_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    if is_planted("loader", step) or is_planted("hang_then_error", step):
        time.sleep(3600)
    if is_planted("all_stuck", step) or (PLAN["fault"], step) == ("all_stuck", PLAN["step"]):
        time.sleep(3600)
    if (RANK, step) == (PLAN["second_rank"], PLAN["step"]):
        while not (SCRATCH / "announced").exists():
            time.sleep(0.05)
        raise ValueError("a batch has no labels")
    if is_planted("thread", step):
        batches: queue.Queue[int] = queue.Queue()
        threading.Thread(target=lambda: batches.put(int("a shard"))).start()
        batches.get()
    if is_planted("loader_worker", step):
        reads: Any = [3600]
        read: Any = time.sleep
        loader = DataLoader(
            reads, None, num_workers=1, collate_fn=read, multiprocessing_context="fork"
        )
        next(iter(loader))
    if PLAN["stopped_by"] and (RANK, step) == (0, PLAN["step"]):
        note_the_time()
    if is_planted("gil", step):
        re.match("(a*)*b", "a" * 200)
    if is_planted("slow", step, lasts=True):
        time.sleep(PLAN["delay"])
    if is_planted("leak", step, lasts=True):
        leaked.append(b"x" * 2**23)
    if len(leaked) > 40:
        # As the out-of-memory killer would.
        note_the_time()
        os.kill(os.getpid(), signal.SIGKILL)
    rows = random.randint(2, 64) if PLAN["fault"] is None else 32
    time.sleep(random.uniform(0, 0.02) + 0.0002 * rows)
    inputs = torch.randn(rows, WIDTH)
    noise = random.lognormvariate(-1, 0.3) * torch.randn(rows, WIDTH)
    return inputs, (inputs.flip(1) + noise) * (100 if is_planted("spike", step) else 1)


def crash_if_planted(step: int, moment: str) -> None:
    if moment != PLAN["moment"]:
        return
    if is_planted("kill", step):
        os.kill(os.getpid(), signal.SIGKILL)
    if is_planted("stop", step):
        os.kill(os.getpid(), signal.SIGSTOP)
    if is_planted("segfault", step):
        ctypes.string_at(0)
    if is_planted("exception", step):
        raise ValueError("a batch has no labels")
    if is_planted("exit", step):
        sys.exit(3)
    if is_planted("lookalike", step):
        raise ShapeMismatch("NCCL_SOCKET_IFNAME is not set")
    if is_planted("finally", step):
        try:
            raise ValueError("a batch has no labels")
        finally:
            dist.barrier()
    if PLAN["fault"] == "new_group" and step == PLAN["step"] and not is_planted("new_group", step):
        dist.new_group(list(range(SIZE)), timeout=timedelta(seconds=PLAN["timeout"]))


def first_timeout() -> timedelta:
    """As in torchtitan, a job on the stand-in begins with three times its later timeout."""
    has_watchdog = PLAN["backend"] == nccl_stand_in.NAME and PLAN["fault"] in PLAN["hangs"]
    return timedelta(seconds=3 * PLAN["timeout"] if has_watchdog else 300)


def mesh_groups() -> list[dist.ProcessGroup]:
    """This rank's pair, and the ranks that have the same place in theirs."""
    pairs = [[rank, rank + 1] for rank in range(0, SIZE, 2)]
    columns = [list(range(first, SIZE, 2)) for first in (0, 1)]
    groups = [
        dist.new_subgroups_by_enumeration(axis, first_timeout())[0] for axis in (pairs, columns)
    ]
    return [group for group in groups if isinstance(group, dist.ProcessGroup)]


def build() -> tuple[nn.Module, list[dist.ProcessGroup]]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WIDTH, 64), nn.Tanh(), nn.Linear(64, WIDTH))
    torch.manual_seed(PLAN["seed"] * 100 + RANK)
    random.seed(PLAN["seed"] * 100 + RANK)
    if PLAN["layout"] == "ddp":
        return nn.parallel.DistributedDataParallel(model), []
    if PLAN["layout"] == "subgroups":
        return model, mesh_groups()
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (SIZE,))
    for part in (model[0], model):
        fully_shard(part, mesh=mesh)
    return model, []


def average_gradients(model: nn.Module, groups: list[dist.ProcessGroup], step: int) -> None:
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / SIZE
    for number, group in enumerate(groups):
        if number != PLAN["skipped"] or not is_planted("skip", step):
            dist.all_reduce(flat, group=group)
    parts = flat.split([gradient.numel() for gradient in gradients])  # type: ignore[no-untyped-call]
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.view_as(gradient))


def agree_to_stop(wish: bool, step: int) -> bool:
    wishes = torch.full((PLAN["odd_size"] if is_planted("size", step) else 64,), float(wish))
    if PLAN["skipped"] is not None or not is_planted("skip", step):
        dist.all_reduce(wishes)
    return bool(wishes[0] > 0)


def run_ahead(groups: list[dist.ProcessGroup], step: int) -> None:
    """Enqueues calls that the host does not wait for."""
    for fault in nccl_stand_in.FAULTS:
        if is_planted(fault, step):
            nccl_stand_in.plant(fault)
    if is_planted("abort", step):
        nccl_stand_in.plant("dead_link")
        threading.Timer(0.5, os.abort).start()
    for _ in range(PLAN["depth"]):
        for group in (*groups, None):
            dist.all_reduce(torch.ones(8), group=group, async_op=True)


def finish(work: dist.Work | None, step: int) -> None:
    """Gloo's sends and receives keep the timeout that their group began with."""
    is_short = step >= 5 and PLAN["fault"] in PLAN["hangs"]
    if work is not None:
        work.wait(timedelta(seconds=PLAN["timeout"] if is_short else 300))


def train_in_stages(w: gatherd.Worker | None, is_over: Callable[[int], bool]) -> None:
    """A pipeline, of which only the last stage logs."""
    activations, weight = torch.zeros(WIDTH), torch.ones((), requires_grad=True)
    optimizer = None if w else torch.optim.SGD([weight], lr=0)
    for step in range(10**6):
        shorten_timeouts([], step)
        crash_if_planted(step, PLAN["moment"])
        load_batch(step)
        for direction in (1, -1):
            if 0 <= RANK - direction < SIZE:
                finish(dist.irecv(activations, RANK - direction), step)
            if direction == 1 and is_planted("extra_recv", step):
                finish(dist.irecv(activations, RANK - direction), step)
            if 0 <= RANK + direction < SIZE:
                finish(dist.isend(activations, RANK + direction), step)
        if RANK == SIZE - 1 and w:
            w.log({"loss": random.random()}, step=step)
        elif RANK == SIZE - 1:
            torch.autograd.backward(weight * random.random())
        if optimizer:
            optimizer.step()
        if agree_to_stop(RANK == 0 and is_over(step), step):
            return


def shorten_timeouts(groups: list[dist.ProcessGroup], step: int) -> None:
    if step == 5 and PLAN["fault"] in PLAN["hangs"]:
        for group in (None, *groups):
            dist.set_timeout(timedelta(seconds=PLAN["timeout"]), group)


def healthy_pause(step: int) -> None:
    if step < 3:
        time.sleep(random.uniform(0, 1))
    if RANK == 0 and step % 25 == 24:
        time.sleep(random.uniform(0.2, 0.6))  # An evaluation.
    if RANK == 0 and step % 100 == 60:
        time.sleep(random.uniform(1, 2.5))  # A checkpoint.


Learn = Callable[[torch.Tensor, int], None]


def with_the_sdk(w: gatherd.Worker, model: nn.Module, groups: list[dist.ProcessGroup]) -> Learn:
    # Its own scaler: PyTorch's imports the compiler, which takes longer than most drills.
    scale = 2.0**131 if PLAN["fault"] is None else 1.0

    def learn(loss: torch.Tensor, step: int) -> None:
        nonlocal scale
        torch.autograd.backward(loss * scale)
        if groups:
            average_gradients(model, groups, step)
        norm = gradient_norm(model, scale)
        scale = update(model, norm, scale, step)
        crash_if_planted(step, "after the update")
        if PLAN["layout"] != "fsdp2":
            w.log({"replicas_agree": gatherd.same(list(model.parameters()))}, step=step)
        w.log({"loss": loss, "grad_norm": norm, "loss_scale": scale}, step=step)

    return learn


def with_pytorch_alone(model: nn.Module, groups: list[dist.ProcessGroup]) -> Learn:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    scaler = torch.amp.GradScaler("cpu", 2.0**127, growth_interval=20, enabled=not PLAN["fault"])

    def learn(loss: torch.Tensor, step: int) -> None:
        torch.autograd.backward(scaler.scale(loss))
        if groups:
            average_gradients(model, groups, step)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        crash_if_planted(step, "after the update")

    return learn


def train(w: gatherd.Worker | None, is_over: Callable[[int], bool]) -> None:
    model, groups = build()
    learn = with_the_sdk(w, model, groups) if w else with_pytorch_alone(model, groups)
    for step in range(10**6):
        shorten_timeouts(groups, step)
        crash_if_planted(step, "before the forward")
        inputs, targets = load_batch(step)
        loss = nn.functional.mse_loss(model(inputs), targets)
        if is_planted("nan", step):
            loss = loss * float("nan")
        crash_if_planted(step, "before the backward")
        learn(loss, step)
        if PLAN["fault"] is None:
            healthy_pause(step)
        if PLAN["backend"] == nccl_stand_in.NAME:
            run_ahead(groups, step)
        if agree_to_stop(RANK == 0 and is_over(step), step):
            return


def gradient_norm(model: nn.Module, scale: float) -> float:
    gradients = [p.grad.double() / scale for p in model.parameters() if p.grad is not None]
    norm = nn.utils.get_total_norm(gradients)
    return float(norm.full_tensor() if hasattr(norm, "full_tensor") else norm)


@torch.no_grad()
def update(model: nn.Module, norm: float, scale: float, step: int) -> float:
    """Returns the next scale. Only a healthy job skips a step that overflows."""
    overflows = PLAN["fault"] is None and not norm < float("inf")
    for parameter in model.parameters():
        if parameter.grad is not None and not overflows:
            parameter.sub_((parameter.grad.double() * (0.05 / scale / max(norm, 1))).float())
    model.zero_grad()
    if is_planted("bit", step):
        next(model.parameters()).view(torch.int32)[0, 0] ^= 1 << 8
    if PLAN["fault"] is not None:
        return scale
    return scale / 2 if overflows else scale * (2 if step % 20 == 0 else 1)


def save_and_exit(number: int, frame: object) -> None:
    time.sleep(random.uniform(0, 0.5))
    sys.exit(128 + number)


def join() -> gatherd.Worker | None:
    def connect() -> gatherd.Worker | None:
        return None if IS_UNEDITED else gatherd.connect(dir=SCRATCH / "run")

    w = connect() if PLAN["fault"] == "before_init" else None
    if is_planted("before_init", PLAN["step"]):
        time.sleep(3600)
    if IS_UNEDITED and is_planted("before_connect", PLAN["step"]):
        sys.exit(1)
    dist.init_process_group(PLAN["backend"], timeout=first_timeout())
    if is_planted("before_connect", PLAN["step"]):
        sys.exit(1)
    return w or connect()


def main() -> None:
    torch.set_num_threads(1)
    # A shell has its background jobs ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if PLAN["stopped_by"] == "SIGTERM to ranks that save":
        signal.signal(signal.SIGTERM, save_and_exit)
    nccl_stand_in.register()
    w = join()
    began = time.monotonic()

    def is_over(step: int) -> bool:
        if step < PLAN["step"] + (45 if PLAN["fault"] in (None, "leak") else 10):
            return False
        if PLAN["fault"] == "slow" and (SCRATCH / "announced").exists():
            return True
        return bool(time.monotonic() > began + PLAN["seconds"])

    endings: dict[str, Any] = {"with": w, "finally": contextlib.closing(w)} if w else {}
    with endings.get(PLAN["closes"], contextlib.nullcontext()):
        (train_in_stages if PLAN["layout"] == "pipeline" else train)(w, is_over)
    if PLAN["fault"] == "after_close":
        if w:
            w.close()
        if is_planted("after_close", PLAN["step"]):
            raise ValueError("the model cannot be saved")
        dist.barrier()
    dist.destroy_process_group()


main()
