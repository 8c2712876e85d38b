"""Shows the outputs of a model's leaf modules to `watch`, in eager and in compiled code."""

import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from .._arrays import is_dtensor
from .output_layout import copies_in

# By the number that a hook's tag holds.
_hooks: "weakref.WeakValueDictionary[int, _Hook]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _observe_compiled(output: torch.Tensor, copies: int, tag: torch.Tensor) -> None:
    if (hook := _hooks.get(int(tag))) is not None and hook.tap is not None:
        hook.tap.stay()
        hook.tap.observe(hook.name, output, copies)


# The compiler keeps an operator that has an effect, and does not look inside. It runs Python at
# each call, so it cannot be part of a CUDA graph.
_operator = torch.library.custom_op(
    "gatherd::observe",
    _observe_compiled,
    mutates_args=(),
    tags=[torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else [],
)
_operator.register_fake(lambda output, copies, tag: None)
_SURVIVES_COMPILING = hasattr(_operator, "register_effect")
if _SURVIVES_COMPILING:
    from torch._library.effects import EffectType

    _operator.register_effect(EffectType.ORDERED)


def _first_floats(output: Any) -> tuple[torch.Tensor, int] | None:
    """With the number of ranks that hold each element, or 0 if the tensor does not say."""
    if isinstance(output, Mapping):
        output = list(output.values())
    for item in output if isinstance(output, (list, tuple)) else (output,):
        if isinstance(item, torch.Tensor) and item.is_floating_point():
            if not is_dtensor(type(item)):
                return item.detach(), 0
            sharded: Any = item.detach()
            has_value = not any(placement.is_partial() for placement in sharded.placements)
            copies = copies_in(sharded.placements, sharded.device_mesh)
            return (sharded.to_local(), copies) if has_value else None
    return None


class _Hook:
    def __init__(self, tap: "Tap | None" = None, name: str = "") -> None:
        self.tap = tap
        self.name = name
        number = next(_numbers)
        # A tensor, so that equal layers that are compiled one by one can share their code.
        self.tag = torch.tensor(number, device="cpu")
        _hooks[number] = self

    def __reduce__(self) -> tuple[type["_Hook"], tuple[()]]:
        """A copy of the model is not watched."""
        return _Hook, ()

    def __call__(self, module: nn.Module, inputs: Any, output: Any) -> None:
        if torch.compiler.is_compiling():
            wanted = _SURVIVES_COMPILING and not torch.compiler.is_exporting()
            if wanted and torch.is_grad_enabled() and (floats := _first_floats(output)) is not None:
                torch.ops.gatherd.observe(*floats, self.tag)
        elif self.tap is not None and self.tap.is_open:
            floats = _first_floats(output) if _is_trained(module) else None
            if floats is not None:
                self.tap.observe(self.name, *floats)


def _is_trained(module: nn.Module) -> bool:
    # Reentrant checkpointing runs without gradients too, but inside an autograd function, which
    # alone turns off forward-mode gradients as well.
    return torch.is_grad_enabled() or (
        module.training
        and not torch._C._is_fwd_grad_enabled()
        and not torch.is_inference_mode_enabled()
    )


class Tap:
    """Hooks the leaves while it is open.

    Between the steps that are watched the hooks come off, since each slows its module's call. But
    compiled code keeps the hooks that it was traced with, so once anything is compiled they stay.
    """

    def __init__(
        self, leaves: dict[str, nn.Module], observe: Callable[[str, torch.Tensor, int], None]
    ) -> None:
        self.is_open = False
        self._observe = observe
        self._hooks = [(module, _Hook(self, name)) for name, module in leaves.items()]
        self._handles: list[RemovableHandle] = []
        self._compiler = getattr(torch._dynamo, "callback_handler", None)
        self._stays = self._compiler is None
        if self._compiler is not None:
            self._compiler.register_start_callback(self.stay)

    def observe(self, name: str, output: torch.Tensor, copies: int) -> None:
        is_recomputed = torch._C._current_graph_task_id() != -1
        if self.is_open and not is_recomputed:
            self._observe(name, output, copies)

    def stay(self, *_: object) -> None:
        self._stays = True
        self._attach()

    def open(self) -> None:
        self.is_open = True
        self._attach()

    def close(self) -> None:
        self.is_open = False
        if not self._stays:
            self._detach()

    def remove(self) -> None:
        self.is_open = False
        self._detach()
        for _, hook in self._hooks:
            hook.tap = None
        self._hooks = []
        if self._compiler is not None and self.stay in self._compiler.start_callbacks:
            self._compiler.remove_start_callback(self.stay)

    def _attach(self) -> None:
        if not self._handles:
            self._handles = [module.register_forward_hook(hook) for module, hook in self._hooks]

    def _detach(self) -> None:
        while self._handles:
            self._handles.pop().remove()
