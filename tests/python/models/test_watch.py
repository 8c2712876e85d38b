"""`watch` in one process. watch_rank.py has the parallel models."""

import copy
import functools
import io
import math
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    CheckpointImpl,
    checkpoint_wrapper,
)

import gatherd
from harness import error_of
from watch_cases import (
    EVERY,
    MICROBATCHES,
    STEPS,
    Net,
    Reference,
    assert_rows,
    expected_rows,
    loss_of,
    optimizer_of,
    train,
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def rows_of(w):
    w.close()
    return [row["metrics"] for row in gatherd.read(w.dir)]


def checkpointed(model, kind=CheckpointImpl.NO_REENTRANT):
    for index, layer in enumerate(model.layers):
        model.layers[index] = checkpoint_wrapper(layer, kind)
    return model


def each_layer_compiled(model):
    for layer in model.layers:
        layer.compile(fullgraph=True, backend="aot_eager")
    return model


compiled = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
WRAPPERS = {
    "plain": lambda model: model,
    "checkpointed": checkpointed,
    "reentrant": lambda model: checkpointed(model, CheckpointImpl.REENTRANT),
    "inductor": functools.partial(torch.compile, fullgraph=True),
    "checkpointed and compiled": lambda model: compiled(checkpointed(model)),
    "each layer compiled": each_layer_compiled,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_it_equals_plain_hooks_whatever_wraps_the_model(solo, wrapper):
    train(solo, WRAPPERS[wrapper](Net(tied=True)))
    assert_rows(rows_of(solo), expected_rows(tied=True))


def test_it_changes_no_bit_of_training(solo):
    class Unwatched:
        def watch(self, *_, **__):
            return self

        remove = log = watch

    watched, unwatched = Net(), Net()
    train(solo, watched, histograms=True)
    train(Unwatched(), unwatched)
    assert all(map(torch.equal, watched.parameters(), unwatched.parameters()))


def test_equal_layers_share_one_graph_and_no_step_recompiles(solo):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    model = Net()
    for layer in model.layers:
        layer.compile(fullgraph=True, backend=backend)
    train(solo, model)
    assert len(graphs) == 1


def test_a_model_that_is_compiled_after_eager_steps(solo):
    model = Net()
    optimizer = optimizer_of(model)
    solo.watch(model, optimizer, every=EVERY)
    for step in range(STEPS):
        model = compiled(model) if step == 1 else model
        optimizer.zero_grad()
        for microbatch in range(MICROBATCHES):
            loss_of(model, step, microbatch, 0).backward()
        optimizer.step()
        solo.log({"step": step}, step=step)
    assert_rows(rows_of(solo), expected_rows())


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("clears_before_backward", [False, True])
@pytest.mark.parametrize("zeros_by", [None, "model", "optimizer"])
def test_under_a_loss_scaler_a_skipped_step_leaves_no_trace(
    solo, fused, clears_before_backward, zeros_by
):
    model = Net()
    reference, optimizer = Reference(copy.deepcopy(model)), optimizer_of(model, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    solo.watch(model, optimizer, every=1)
    clearer = model if zeros_by == "model" else optimizer
    for step, factor in enumerate([math.inf, 1]):
        if not clears_before_backward:
            clearer.zero_grad(set_to_none=not zeros_by)
        loss = loss_of(model, step, 0, 0) * factor
        clearer.zero_grad(set_to_none=not zeros_by)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        solo.log({"step": step}, step=step)
    loss_of(reference.model, 1, 0, 0).backward()
    skipped, taken = rows_of(solo)
    assert_rows([taken], [{"step": 1} | reference.take()])
    # A fused optimizer is given the gradients, and skips the step itself.
    assert not math.isfinite(skipped["grad/head.weight/norm"]) if fused else skipped == {"step": 0}


def test_evaluation_copies_and_closures(solo):
    model = Net()
    reference, optimizer = Reference(copy.deepcopy(model)), optimizer_of(model)
    solo.watch(model, optimizer)
    average = copy.deepcopy(model)
    torch.save(model, saved := io.BytesIO())
    assert b"ZeroGrad" not in saved.getvalue() and average.zero_grad.__self__ is average
    for no_gradients in (torch.no_grad, torch.inference_mode):
        with no_gradients():
            loss_of(model, 7, 0, 0)
    loss_of(model.eval(), 8, 0, 0)
    loss_of(average, 9, 0, 0)
    optimizer.step(lambda: loss_of(model.train(), 0, 0, 0).backward())
    solo.log({}, step=0)
    loss_of(reference.model, 0, 0, 0).backward()
    assert_rows(rows_of(solo), [reference.take()])


def test_keys_and_remove(solo):
    model = Net()
    train(
        solo,
        model,
        steps=1,
        keys=["grad/*/norm", "act/head", "weight/embed.*/counts"],
        histograms=True,
    )
    assert not any(module._forward_hooks for module in model.modules())
    [row] = rows_of(solo)
    histogram = ("edges", "counts", "nonfinite")
    assert row.keys() == {
        "step",
        *(f"grad/{name}/norm" for name, _ in model.named_parameters()),
        *(f"act/head/{name}" for name in ("norm", "mean", "std", "absmax", *histogram)),
        *(f"weight/embed.weight/{name}" for name in histogram),
    }


def test_only_the_newest_of_several_steps_goes_with_a_log(solo):
    model = nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    solo.watch(model, optimizer, every=1, keys=["grad/*/norm", "act/*/norm"])
    for x in (3.0, 4.0):
        optimizer.zero_grad()
        model(torch.tensor([x])).backward()
        optimizer.step()
    solo.log({}, step=0)
    solo.log({"x": 1}, step=1)
    output = pytest.approx(4 * model.weight.abs().item())
    assert rows_of(solo) == [{"grad/weight/norm": 4, "act/Linear/norm": output}, {"x": 1}]


def test_nonfinite_sparse_and_frozen_parameters(job):
    model = nn.ModuleDict({"table": nn.Embedding(4, 2, sparse=True), "frozen": nn.Linear(2, 2)})
    model.frozen.requires_grad_(False)
    model.frozen.weight[0, 0], model.frozen.bias[0] = math.nan, -math.inf
    optimizer = torch.optim.SGD(model.table.parameters(), lr=0)
    with job.connect() as w:
        w.watch(model, optimizer)
        model.table(torch.tensor([1, 1])).sum().backward()
        optimizer.step()
        w.log({}, step=0)
    [row] = gatherd.read(job.dir)
    metrics = row["metrics"]
    assert (
        math.isnan(metrics["weight/frozen.weight/norm"]) and "grad/frozen.bias/norm" not in metrics
    )
    assert (metrics["weight/frozen.bias/norm"], metrics["weight/frozen.bias/mean"]) == (
        math.inf,
        -math.inf,
    )
    assert (metrics["grad/table.weight/mean"], metrics["grad/table.weight/absmax"]) == (0.5, 2)
    assert '"weight/frozen.weight/norm" is NaN for the first time' in job.chief_log()


def test_two_models_with_the_same_names_have_keys_of_their_own(solo):
    models = [nn.Linear(1, 1, bias=False) for _ in range(2)]
    for x, model in enumerate(models, 3):
        optimizer = optimizer_of(model)
        solo.watch(model, optimizer, keys=["grad/*/norm"])
        model(torch.tensor([float(x)])).backward()
        optimizer.step()
    solo.log({}, step=0)
    assert rows_of(solo) == [{"grad/weight/norm": 3, "grad/model1/weight/norm": 4}]


def test_wrong_arguments(solo):
    model = Net()
    assert "1 or more" in str(error_of(solo.watch, model, optimizer_of(model), every=0))
    assert "globs" in str(error_of(solo.watch, model, optimizer_of(model), keys=[1]))
    assert "Optimizer" in str(error_of(solo.watch, model, None))


def test_gatherd_imports_no_framework():
    code = """import sys, gatherd
with gatherd.connect(dir="run", config={"a": 1}) as w, w.timer("t", device="cpu"):
    w.log({"x": gatherd.quantiles([1, 2])}, step=0)
assert not {"torch", "jax"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)
