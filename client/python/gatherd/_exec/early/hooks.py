"""Which functions are observed, and by which module of `gatherd._exec`."""

import functools
import importlib
import sys
import time
from types import ModuleType
from typing import Any

from . import notes
from .observing import Observation, hide_from_compiler, observed

#: When this process first imported a library that has hooks, in seconds since the Unix epoch.
BEGAN = time.time()

_INIT = "process_group.on_init"
_TENSORBOARD = {
    "SummaryWriter.add_scalar": "trackers.tensorboard.on_scalar",
    "SummaryWriter.add_scalars": "trackers.tensorboard.on_scalars",
    "SummaryWriter.add_hparams": "trackers.tensorboard.on_add_hparams",
}
# Each is wrapped in the module that defines it, before another can have imported it by name.
# Only some releases have those that end in a question mark.
OBSERVERS: dict[str, dict[str, str]] = {
    "torch": {},
    "torch.distributed.distributed_c10d": {"init_process_group": _INIT},
    "torch.autograd": {"backward": "steps.on_backward"},
    "torch.amp.grad_scaler": {
        "GradScaler.scale": "steps.on_scale",
        "GradScaler.step": "steps.on_scalers_step",
    },
    "torch.distributed.fsdp.sharded_grad_scaler": {"ShardedGradScaler.scale": "steps.on_scale"},
    "torch.nn.utils.clip_grad": {"clip_grad_norm_": "steps.on_clip"},
    "torch.distributed.fsdp.fully_sharded_data_parallel": {
        "FullyShardedDataParallel.clip_grad_norm_": "steps.on_clip"
    },
    "torch.optim.optimizer": {
        "Optimizer.__init__": "optimizers.on_creation",
        "Optimizer.load_state_dict": "optimizers.on_load",
    },
    "deepspeed.runtime.engine": {
        "DeepSpeedEngine.backward": "steps.on_engines_backward",
        "DeepSpeedEngine._take_model_step": "steps.on_deepspeeds_step",
    },
    "deepspeed.runtime.fp16.loss_scaler": {"LossScalerBase.scale_loss?": "steps.on_scale"},
    "megatron.core.optimizer.optimizer": {
        "MegatronOptimizer.scale_loss": "steps.on_scale",
        "MixedPrecisionOptimizer.step": "steps.on_megatrons_step",
        "ChainedOptimizer.step": "steps.on_megatrons_step",
    },
    "torch.utils.tensorboard.writer": _TENSORBOARD,
    "torch.utils.tensorboard.summary": {"hparams": "trackers.tensorboard.on_hparams"},
    "tensorboardX.writer": _TENSORBOARD,
    "tensorboardX.summary": {"hparams": "trackers.tensorboard.on_hparams"},
    "wandb.sdk.wandb_init": {"init": "trackers.wandb.on_init"},
    "wandb.sdk.wandb_run": {"Run.log": "trackers.wandb.on_log"},
    "wandb.sdk.lib.noop_run": {"NoopRun.log": "trackers.wandb.on_log"},
    "wandb.sdk.wandb_config": {
        f"Config.{method}": "trackers.wandb.on_config"
        for method in ("update", "setdefaults", "__setitem__", "__setattr__")
    },
    "mlflow.tracking.fluent": {
        name: f"trackers.mlflow.on_{name}"
        for name in ("log_metric", "log_metrics", "log_param", "log_params")
    },
    "mlflow.tracking.client": {
        f"MlflowClient.{name}": f"trackers.mlflow.on_clients_{name}"
        for name in ("log_metric", "log_param", "log_batch")
    },
}


@functools.cache
def _has_sdk() -> bool:
    try:
        importlib.import_module("gatherd")
    except Exception as error:
        notes.explain(f"this process runs without gatherd: {sys.executable} has {error!r}")
        return False
    return True


def _hooked(original: Any, title: str, observer_name: str) -> Any:
    observer: Any = None

    def observe(*args: Any, **kwargs: Any) -> Observation | None:
        nonlocal observer
        if observer is None:
            if (observer_name != _INIT and notes.rank_above()) or not _has_sdk():
                return None
            module, _, function = observer_name.rpartition(".")
            observer = getattr(importlib.import_module(f"gatherd._exec.{module}"), function)
        return observer(*args, **kwargs)  # type: ignore[no-any-return]

    return observed(original, observe, functools.partial(_give_up, title))


_given_up: set[str] = set()


def _give_up(title: str, error: Exception) -> None:
    if title not in _given_up:
        _given_up.add(title)
        sdk = sys.modules.get("gatherd._secrets")
        reason = sdk.redacted(repr(error)) if sdk else type(error).__name__
        notes.explain(f"stopped observing {title}: {reason}")


def _hook_steps(optimizer: Any) -> None:
    """PyTorch wraps the `step` of each class of optimizers, and this goes around that."""
    wrap = optimizer.profile_hook_step

    @functools.wraps(wrap)
    def profile_hook_step(step: Any) -> Any:
        return _hooked(wrap(step), "optimizers' steps", "steps.on_step")

    optimizer.profile_hook_step = staticmethod(profile_hook_step)


def install(module: ModuleType) -> None:
    """For a module of `OBSERVERS` that has just run."""
    try:
        for path, observer_name in OBSERVERS[module.__name__].items():
            owner_name, _, name = path.removesuffix("?").rpartition(".")
            owner = getattr(module, owner_name) if owner_name else module
            if hasattr(owner, name) or not path.endswith("?"):
                setattr(owner, name, _hooked(getattr(owner, name), path, observer_name))
        if module.__name__ == "torch.optim.optimizer":
            _hook_steps(module.Optimizer)
        elif module.__name__ == "torch":
            hide_from_compiler(module)
    except Exception as error:
        _give_up(module.__name__, error)
