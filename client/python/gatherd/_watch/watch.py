"""Per-layer statistics of a PyTorch model, as `Worker.watch` starts them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
import torch._dynamo
from torch import nn

from .. import _native
from .._errors import InvalidArgument, UnsupportedType
from .._metrics import Accumulator, histogram, layer, same
from .._optimizers import innermost
from .._sharding.shares import Group, Groups, share
from .activations import Tap
from .model_layout import Holding, Holdings, NamedModule, has_fsdp1, modules_in, parameters_of
from .output_layout import OutputLayouts
from .passes import Passes, ZeroGradHook

_STATISTICS = ("norm", "mean", "std", "absmax")
_MODEL = share("model")
_ALL_OMITTED = 2 ** len(_STATISTICS) - 1
# A device has room for only so many sketches at once.
_TENSORS_PER_BATCH = {False: 1024, True: 16}


class _Selection:
    """Which keys are wanted."""

    def __init__(self, globs: Sequence[str] | None, histograms: bool) -> None:
        # Goes after "weight/" and the like, if an earlier model of this rank has the same names.
        self.prefix = ""
        self._globs = globs
        self._histograms = histograms
        self._known: dict[str, tuple[int, bool]] = {}

    def has(self, key: str) -> bool:
        return self._globs is None or any(fnmatchcase(key, glob) for glob in self._globs)

    def _choice(self, stem: str) -> tuple[int, bool]:
        if stem not in self._known:
            unwanted = [
                not self.has(stem) and not self.has(f"{stem}/{name}") for name in _STATISTICS
            ]
            has_histogram = self._histograms and (self.has(stem) or self.has(f"{stem}/counts"))
            self._known[stem] = sum(bit << i for i, bit in enumerate(unwanted)), has_histogram
        return self._known[stem]

    def wants(self, stem: str) -> bool:
        return self._choice(stem) != (_ALL_OMITTED, False)

    def metrics(self, stem: str, holding: Holding) -> dict[str, Any]:
        omitted, has_histogram = self._choice(stem)
        tensor, its_share, owner, _, replicas = holding
        stem = stem.replace("/", f"/{self.prefix}", 1)
        if tensor.layout is not torch.strided:
            tensor = tensor.to_dense()
        if tensor.is_complex():
            tensor = tensor.abs()
        value = tensor if its_share is None else Groups([Group(its_share, [tensor])])
        metrics = (
            {}
            if omitted == _ALL_OMITTED
            else {f"{stem}/norm{owner}": layer(value, omitted, replicas)}
        )
        if has_histogram:
            metrics[stem + owner] = histogram(value, replicas=replicas)
        return metrics


class Watch:
    def __init__(
        self,
        carry: Callable[[object, list[Accumulator]], None],
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        every: int,
        keys: Iterable[str] | None,
        histograms: bool,
        world_size: int,
        others: Iterable[Any],
    ) -> None:
        """`others` are the worker's earlier watches."""
        if not isinstance(model, nn.Module) or not hasattr(optimizer, "register_step_pre_hook"):
            raise UnsupportedType("watch takes a torch.nn.Module and a torch.optim.Optimizer")
        if not hasattr(every, "__index__") or every < 1:
            raise InvalidArgument(f"every is {every!r}, and must be a whole number, 1 or more")
        globs = None if keys is None else [keys] if isinstance(keys, str) else list(keys)
        if not all(isinstance(glob, str) for glob in globs or ()):
            raise UnsupportedType("keys must be a list of globs, such as ['grad/*']")
        self._modules = list(modules_in(NamedModule("", model), set()))
        if any(map(has_fsdp1, self._modules)):
            raise UnsupportedType(
                "watch cannot tell the shards of FullyShardedDataParallel apart; use fully_shard"
            )
        self._carry = carry
        self._every = operator.index(every)
        self._selection = _Selection(globs, histograms)
        self._batch_size = _TENSORS_PER_BATCH[bool(histograms)]
        self._world_size = world_size
        self._steps = 0
        self._warnings: set[str] = set()

        leaves = {
            named.name or type(named.module).__name__: named.module
            for named in self._modules
            if next(named.module.children(), None) is None
        }
        self._claim_names(leaves, list(others))
        self._holdings = Holdings(self._modules, world_size, self._number)
        wanted = [name for name in leaves if self._selection.wants(f"act/{name}")]
        self._batch_of = {name: i // self._batch_size for i, name in enumerate(wanted)}
        self._outputs = OutputLayouts(self._modules, leaves)
        # The layout of a leaf's output may follow from that of a leaf which is not wanted.
        if not wanted or not self._outputs.is_split:
            leaves = {name: leaves[name] for name in wanted}
        self._passes = Passes()
        self._tap = Tap(leaves, self._observe)
        # Its gradient shows when a backward pass has run, and when the gradients are cleared.
        self._witness = next(
            (p for named in self._modules for _, p in parameters_of(named) if p.requires_grad), None
        )
        self._witness_hooks: list[Any] = []
        optimizer = innermost(optimizer)
        self._cleared_through = [optimizer, model, self._modules[0].module]
        before_step = torch.compiler.disable(self._before_step)  # type: ignore[no-untyped-call]
        self._step_hook = optimizer.register_step_pre_hook(before_step)
        self._open()

    def _claim_names(self, leaves: Iterable[str], others: list[Watch]) -> None:
        parameters = (name for named in self._modules for name, _ in parameters_of(named))
        self._names = {*leaves, *parameters}
        others = [other for other in others if other._names]
        taken = {other._number for other in others}
        self._number: int = next(number for number in itertools.count() if number not in taken)
        if any(self._names & other._names for other in others):
            self._selection.prefix = f"model{self._number}/"

    def remove(self) -> None:
        """Stops watching. What was already measured still goes with the next `log`."""
        self._names = set()
        self._step_hook.remove()
        self._close()
        self._tap.remove()

    def _open(self) -> None:
        self._tap.open()
        witness: Any = self._witness
        if self._batch_of and witness is not None and witness.requires_grad:
            # Without this flag, pickling the model would warn of the hook.
            unsaved: Any = torch.utils.hooks.unserializable_hook
            self._witness_hooks = [
                witness.register_hook(unsaved(lambda _: self._check_gradients())),
                witness.register_post_accumulate_grad_hook(lambda _: self._note_backward()),
                *(
                    ZeroGradHook(owner, self._passes.note_gradients_cleared)
                    for owner in self._cleared_through
                ),
            ]

    def _close(self) -> None:
        self._tap.close()
        while self._witness_hooks:
            self._witness_hooks.pop().remove()

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < 8:
            self._warnings.add(text)
            _native.warn(f"watch {text}")

    def _or_skip(self, work: Callable[..., None], *arguments: Any) -> None:
        """Nothing that goes wrong here may end the training."""
        try:
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
                return self._warn_once("skips what a CUDA graph captures")
            work(*arguments)
        except Exception as error:
            self._warn_once(f"skipped {error}".encode(errors="backslashreplace").decode())

    def _note_backward(self) -> None:
        self._or_skip(self._passes.note_backward)

    def _check_gradients(self) -> None:
        if self._witness is not None and self._witness.grad is None:
            self._passes.note_gradients_cleared()

    def _observe(self, name: str, output: torch.Tensor, copies: int) -> None:
        self._check_gradients()
        self._or_skip(self._add_activation, name, output, copies)

    def _add_activation(self, name: str, output: torch.Tensor, copies: int) -> None:
        holding = self._outputs.of(name, output, copies, self._holdings.owner)
        if name in self._batch_of:
            metrics = self._selection.metrics(f"act/{name}", holding)
            self._passes.add(self._modules[0].module.training, self._batch_of[name], metrics)

    def _before_step(
        self, optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        closure = options.get("closure", arguments[1] if len(arguments) > 1 else None)
        if not callable(closure):
            self._step(optimizer)
            return None
        # The passes of such a step are still to come. L-BFGS calls its closure several times.
        pending = [optimizer]

        def watched_closure() -> Any:
            loss = closure()
            if pending:
                self._step(pending.pop())
            return loss

        if "closure" in options:
            return arguments, {**options, "closure": watched_closure}
        return (arguments[0], watched_closure, *arguments[2:]), options

    def _step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._steps % self._every == 0:
            self._close()
            self._or_skip(self._fire, optimizer)
        self._steps += 1
        if self._steps % self._every == 0:
            self._open()

    @torch.no_grad()
    def _fire(self, optimizer: torch.optim.Optimizer) -> None:
        # The model may have been wrapped since. During a forward pass, FSDP2 hides its shards.
        self._holdings = Holdings(self._modules, self._world_size, self._number)
        activations = self._passes.take()
        if self._batch_of and not activations:
            self._warn_once("saw no activations; call it before the model is first compiled")
        # A loss scaler leaves it to a fused optimizer to unscale the gradients.
        scale = getattr(optimizer, "grad_scale", None)
        tensors: list[tuple[str, Holding, Any]] = []
        of_open_owner: list[torch.Tensor] = []
        copies: dict[object, dict[str, torch.Tensor]] = {}
        seen = set()
        for named in self._modules:
            for name, parameter in parameters_of(named):
                if id(parameter) in seen:
                    continue
                seen.add(id(parameter))
                for kind, tensor, divisor in (
                    ("weight", parameter, None),
                    ("grad", parameter.grad, scale),
                ):
                    holding = None if tensor is None else self._holdings.of(tensor, parameter)
                    if holding is None:
                        if tensor is not None:
                            self._warn_once(
                                f"skipped {kind}/{name}: it is Partial, or on another mesh"
                            )
                        continue
                    if self._selection.wants(f"{kind}/{name}"):
                        tensors.append((f"{kind}/{name}", holding, divisor))
                    if kind == "weight" and holding.owner == self._holdings.open_owner != "":
                        of_open_owner.append(holding.local)
                    if kind == "weight" and holding.copies is not None:
                        copies.setdefault(holding.copies, {})[name] = holding.local
        size = self._batch_size if scale is None else 1
        batches = []
        for start in range(0, len(tensors), size):
            if start % self._batch_size == 0:
                batches.append(Accumulator())
            self._add_tensors(batches[-1], tensors[start : start + size])
        if copies and self._selection.has("replicas_agree"):
            groups = Groups(
                Group(share((holders, list(weights))), list(weights.values()))
                for holders, weights in copies.items()
            )
            batches.insert(0, Accumulator())
            self._or_skip(batches[0].add, {"replicas_agree": same(groups)})
        if of_open_owner:
            batches.insert(0, Accumulator())
            batches[0].add(
                {self._holdings.open_owner: same(Groups([Group(_MODEL, of_open_owner)]))}
            )
        self._carry(self, [*batches, *activations])

    def _add_tensors(self, batch: Accumulator, tensors: list[tuple[str, Holding, Any]]) -> None:
        def add(some: list[tuple[str, Holding, Any]]) -> None:
            metrics = {}
            for stem, holding, divisor in some:
                if divisor is not None:
                    holding = holding._replace(
                        local=holding.local / divisor.to(holding.local.device)
                    )
                metrics.update(self._selection.metrics(stem, holding))
            batch.add(metrics)

        try:
            add(tensors)
        except Exception:
            # None was added, so each gets a try of its own.
            for one in tensors:
                self._or_skip(add, [one])
