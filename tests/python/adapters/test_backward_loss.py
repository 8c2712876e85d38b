"""The loss that `backward` gets, in a loop with no framework."""

import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.utils.checkpoint import checkpoint

from gatherd.integrations._backward_loss import BackwardLoss


def train(listener, worker, fused):
    """Three steps of two microbatches, of which the second overflows. Returns the true losses."""
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=1000, growth_interval=1)
    losses = []
    for step in range(3):
        if listener:
            listener.begin()
        losses.append(0)
        for batch in torch.randn(2, 1, 3, requires_grad=True):
            # Its backward pass calls `backward` again, on one number.
            loss = checkpoint(model, batch, use_reentrant=True).square().mean()
            (scaler.scale(loss) / 2).backward()
            losses[-1] += loss.item() / 2
        if step == 1:
            model.bias.grad.fill_(float("inf"))
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if listener and (own := listener.end()):
            worker.log({"loss": own.mean()}, step)
    return losses, list(model.parameters())


@pytest.mark.parametrize("fused", [False, True])
def test_it_has_no_scalers_factor_and_no_skipped_step_and_changes_no_weight(job, fused):
    with job.connect() as worker:
        losses, weights = train(BackwardLoss(torch.autograd), worker, fused)
    recorded = {step: loss for step, loss in job.curve("loss").items() if loss is not None}
    assert recorded == pytest.approx({0: losses[0], 2: losses[2]}, rel=1e-6)
    assert all(map(torch.equal, weights, train(None, None, fused)[1]))


def test_fsdps_scaler_and_a_frameworks_own_are_taken_out_too():
    class Framework:
        def backward(self, loss):
            (loss * 1024).backward()

    weight = torch.ones((), requires_grad=True)
    listener = BackwardLoss(Framework, torch.autograd)
    listener.begin()
    ShardedGradScaler("cpu").scale(weight * 3).backward()
    assert listener.end().total == 3
    listener.begin()
    (weight * 100).backward()
    Framework().backward(loss=weight * 5)
    assert listener.end().total == 5


def test_it_reads_no_value_and_keeps_no_tensor_of_the_scripts():
    listener = BackwardLoss(torch.autograd)
    listener.begin()
    # A tensor with no data raises if its value is asked for, which on a GPU would wait.
    loss = torch.ones(1, device="meta", dtype=torch.bfloat16, requires_grad=True) * 2
    loss.backward()
    loss = weakref.ref(loss)
    gc.collect()
    assert loss() is None
    total = weakref.ref(listener.end().total)
    assert total() is None and listener.end() is None


def test_other_threads_and_later_writes_do_not_count():
    weight = torch.ones((), requires_grad=True)
    listener = BackwardLoss(torch.autograd)
    listener.begin()
    with ThreadPoolExecutor(1) as pool:
        pool.submit((weight * 100).backward).result()
    loss = weight * 2
    torch.autograd.backward([loss, weight * 3])
    loss.detach().zero_()
    assert listener.end().total == 5


def test_the_compiler_makes_the_same_graphs(monkeypatch):
    model, scaler = torch.nn.Linear(3, 1), torch.amp.GradScaler("cpu")

    def step(batch):
        loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        return loss.detach() * 2

    def graphs():
        made = []
        torch.compiler.reset()
        compiled = torch.compile(step, backend=lambda graph, _: made.append(graph.code) or graph)
        return made, [compiled(torch.ones(3)) for _ in range(2)]

    listener = BackwardLoss(torch.autograd)
    listener.begin()
    with_it, doubled = graphs()
    assert listener.end().total.item() == pytest.approx(doubled[0].item())
    for owner, name in ((torch.autograd, "backward"), (torch.amp.GradScaler, "scale")):
        monkeypatch.setattr(owner, name, inspect.unwrap(getattr(owner, name)))
    assert with_it == graphs()[0]


def test_an_error_of_its_own_costs_one_warning(capfd):
    class Odd(torch.Tensor):
        def detach(self):
            raise RuntimeError("cannot be detached")

    weight = torch.ones((), requires_grad=True)
    listener = BackwardLoss(torch.autograd)
    for _ in range(3):
        listener.begin()
        (weight * 2).as_subclass(Odd).backward()
        assert listener.end() is None
    assert weight.grad == 6 and capfd.readouterr().err.count("cannot be detached") == 1
