"""Small jobs, each forked from this process so that PyTorch is imported once.

It runs with and without `gatherd exec`, and prints the same both times: a line of JSON for each
rank of each job, with the true values and a digest of the weights.
"""

import contextlib
import faulthandler
import gc
import hashlib
import json
import multiprocessing
import os
import sys
import weakref
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.autograd import backward
from torch.distributed import init_process_group
from torch.distributed.fsdp import fully_shard
from torch.nn.utils import clip_grad_norm_

SCENARIOS = []


def scenario(ranks=1, run=None):
    def add(function):
        SCENARIOS.append((function, ranks, run or function.__name__))
        return function

    return add


def new_model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    torch.manual_seed(1 + dist.get_rank())
    return model


def loss_of(model):
    return model(torch.randn(3, 4)).square().mean()


def digest(model):
    local = (getattr(one, "_local_tensor", one).detach() for one in model.parameters())
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in local)).hexdigest()


def train(model, optimizer, steps):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def with_scaler(fused):
    model = nn.parallel.DistributedDataParallel(new_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=fused)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    scaler = torch.amp.GradScaler("cpu", init_scale=1000, growth_interval=1)
    truth = {"loss": [], "grad_norm": [], "lr": []}
    for step in range(5):
        total = 0
        for micro in range(2):
            with model.no_sync() if micro == 0 else contextlib.nullcontext():
                loss = loss_of(model) / 2
                backward(scaler.scale(loss))
            total += loss.item()
        if overflows := step in (0, 3):
            model.module[0].bias.grad.fill_(float("inf"))
        scaler.unscale_(optimizer)
        norm = clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if not overflows:
            for key, value in zip(
                truth, (total, norm.item(), *schedule.get_last_lr()), strict=True
            ):
                truth[key].append(value)
            schedule.step()
    return truth | {"weights": digest(model)}


@scenario(ranks=2)
def scaler():
    return with_scaler(fused=False)


@scenario(ranks=2)
def fused_scaler():
    return with_scaler(fused=True)


@scenario(ranks=2)
def fsdp2():
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

    model = fully_shard(new_model(), mesh=dist.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    # It makes a step with no effect.
    get_optimizer_state_dict(model, optimizer)
    truth = {"loss": [], "grad_norm": []}
    for _ in range(3):
        (loss := loss_of(model)).backward()
        truth["loss"].append(loss.item())
        truth["grad_norm"].append(clip_grad_norm_(model.parameters(), 0.1).full_tensor().item())
        optimizer.step()
        optimizer.zero_grad()
    return truth | {"weights": digest(model)}


@scenario(ranks=2)
def pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank = dist.get_rank()
    part = (nn.Linear(4, 1), nn.Linear(1, 2))[rank]
    stage = PipelineStage(part, rank, 2, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
    totals = []
    for _ in range(3):
        losses = []
        if rank == 0:
            schedule.step(torch.randn(2, 4))
        else:
            schedule.step(target=torch.randn(2, 2), losses=losses)
            totals.append(sum(losses).item())
        optimizer.step()
        optimizer.zero_grad()
    return {"loss": totals} if totals else {}


@scenario()
def two_optimizers_and_one_loss():
    class Subclass(torch.optim.Adam):
        def step(self, closure=None):
            return super().step(closure)

    model = new_model()
    optimizers = torch.optim.Adam(model[0].parameters()), Subclass(model[2].parameters())
    losses = []
    for _ in range(3):
        (loss := loss_of(model)).backward()
        losses.append(loss.item())
        for optimizer in optimizers:
            optimizer.step()
    return {"loss": losses}


@scenario()
def two_optimizers_and_two_losses():
    critic, generator = new_model(), new_model()
    of_generator, of_critic = (torch.optim.SGD(m.parameters(), lr=0.1) for m in (generator, critic))
    losses = []
    for step in range(5):
        losses += train(critic, of_critic, 1)
        if step % 2 == 0:
            losses[-1] += train(generator, of_generator, 1)[0]
    return {"loss": losses}


@scenario()
def one_optimizer_after_another():
    model = new_model()
    first, second = (torch.optim.SGD(model.parameters(), lr=0.01) for _ in range(2))
    losses = train(model, first, 3) + train(model, second, 40)
    losses += train(model, torch.optim.Adam(model.parameters()), 4)
    return {"all": losses, "steps": [*range(3), *range(40), *range(4)]}


def resumable(kind, is_resumed):
    model = new_model()
    optimizer, path = kind(model.parameters(), lr=0.1), f"{kind.__name__}-{dist.get_rank()}.pt"
    if is_resumed:
        optimizer.load_state_dict(torch.load(path))
    losses = train(model, optimizer, 2)
    torch.save(optimizer.state_dict(), path)
    return {"own": losses + train(model, optimizer, 2)}


for kind in (torch.optim.Adam, torch.optim.SGD):
    for is_resumed in (False, True):
        SCENARIOS.append(
            (lambda k=kind, r=is_resumed: resumable(k, r), 2, f"resume_{kind.__name__}")
        )


@scenario()
def closure():
    model = new_model()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=torch.tensor(0.5)), []

    def evaluate():
        (loss := loss_of(model)).backward()
        losses.append(loss.item())

    for _ in range(2):
        optimizer.step(evaluate)
    return {"loss": losses, "lr": [0.5, 0.5]}


@scenario()
def compiled():
    model, graphs = new_model(), []
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    @torch.compile(backend=backend)
    def step(batch):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    losses = [step(torch.randn(3, 4)).item() for _ in range(3)]
    clip = torch.compile(
        lambda: clip_grad_norm_([model[0].bias], 1), backend=backend, fullgraph=True
    )
    clip()
    compiled_step = torch.compile(optimizer.step, backend=backend)
    for _ in range(2):
        (loss := loss_of(model)).backward()
        compiled_step()
        losses.append(loss.item())
    breaks = sum(torch._dynamo.utils.counters["graph_break"].values())
    return {"loss": losses, "graphs": graphs, "breaks": breaks, "weights": digest(model)}


@scenario()
def nothing_is_kept():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    (loss := loss_of(model)).backward()
    norm = clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    objects = [weakref.ref(one) for one in (loss, norm, optimizer, model[0].weight)]
    del loss, norm, optimizer, model
    gc.collect()
    return {"alive": [one() is not None for one in objects]}


@scenario()
def failing_hook():
    class Odd(torch.Tensor):
        def detach(self):
            raise RuntimeError("cannot be detached")

    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        loss_of(model).as_subclass(Odd).backward()
        optimizer.step()
    return {"lr": [0.5] * 3, "weights": digest(model)}


def train_as_helper():
    model = nn.Linear(4, 1)
    train(model, torch.optim.SGD(model.parameters(), lr=7), 2)


class TrainingData(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        train_as_helper()
        return 0


@scenario(ranks=2)
def children():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    losses = train(model, optimizer, 1)
    list(torch.utils.data.DataLoader(TrainingData(), num_workers=1))
    if (pid := os.fork()) == 0:
        train_as_helper()
        os._exit(0)
    os.waitpid(pid, 0)
    return {"loss": losses + train(model, optimizer, 1), "lr": [0.5, 0.5]}


@scenario(ranks=2)
def tensorboard():
    from torch.utils.tensorboard import SummaryWriter

    rank = dist.get_rank()
    with SummaryWriter(f"tb/{rank}") as writer, SummaryWriter(f"tb/{rank}/val") as second:
        for step in (10, 20):
            writer.add_scalar("all", torch.tensor(float(step + rank)), step)
            if rank == 0:
                writer.add_scalar("stepless", step)
                writer.add_scalars("pair", {"a": 1, "b": step}, global_step=step)
                writer.add_image("image", torch.zeros(1, 2, 2), step)
                second.add_scalar("all", -step, step)
        if rank == 0:
            writer.add_hparams({"depth": 3}, {"score": 1})
    return {}


def with_gatherd(**options):
    import gatherd

    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with gatherd.connect(config={"own": 1}, timeout=77, strict=True, **options) as w:
        losses = train(model, optimizer, 2)
        w.log({"count": gatherd.sum(1)}, 0)
        try:
            w.log({"bad": object()}, 0)
        except gatherd.Error:
            return {"loss": losses, "total": w.allgather(w.rank)}


@scenario(ranks=2)
def script_connects():
    return with_gatherd()


@scenario(ranks=2)
def script_connects_elsewhere():
    return with_gatherd(dir="elsewhere")


@scenario(ranks=2)
def watched():
    model = nn.parallel.DistributedDataParallel(new_model())
    norm = model.module[0].weight.norm().item()
    train(model, torch.optim.SGD(model.parameters(), lr=0.1), 3)
    return {"norm": norm, "weights": digest(model)}


def rank_main(function, rank, size, name, number):
    os.environ["GATHERD_DIR"] = os.path.abspath(name)
    if name == "watched":
        os.environ["GATHERD_EXEC_WATCH"] = "2"
    assert "gatherd" not in sys.modules
    faulthandler.dump_traceback_later(60, exit=True)
    init_process_group("gloo", f"file://{os.getcwd()}/store-{number}", rank=rank, world_size=size)
    torch.manual_seed(0)
    Path(f"result-{rank}").write_text(json.dumps([name, function()]))
    dist.barrier()
    dist.destroy_process_group()


def main():
    for number, (function, size, name) in enumerate(SCENARIOS):
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        fork = multiprocessing.get_context("fork").Process
        ranks = [
            fork(target=rank_main, args=(function, r, size, name, number)) for r in range(size)
        ]
        for process in ranks:
            process.start()
        for rank, process in enumerate(ranks):
            process.join()
            assert process.exitcode == 0, name
            print(Path(f"result-{rank}").read_text(), flush=True)


if __name__ == "__main__":
    main()
