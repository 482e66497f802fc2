"""What DDP, its Join and GradScaler know."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.algorithms.join import Join

from .patching import Function, replace


def left_to_each_rank(ddp: Any) -> set[int]:
    """The ids of the tensors that it does not promise to keep equal."""
    parameters, buffers = dict(ddp.module.named_parameters()), dict(ddp.module.named_buffers())
    names = set(ddp.parameters_to_ignore)
    if not vars(ddp).get("forward_sync_buffers", vars(ddp).get("broadcast_buffers")):
        names |= buffers.keys()
    if any("localSGD" in getattr(hook, "__name__", "") for hook, _ in ddp._comm_hooks):
        names |= parameters.keys() | buffers.keys()
    return {id(tensor) for name, tensor in (parameters | buffers).items() if name in names}


def on_join(joined: Callable[[], object]) -> None:
    @replace("__exit__", Join)
    def leave(original: Function, join: Any, /, *args: Any) -> Any:
        if join._enable:
            joined()
        return original(join, *args)


def on_new_scaler(made: Callable[[object], object]) -> None:
    @replace("__init__", torch.amp.GradScaler)
    def initialise(original: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> None:
        original(scaler, *args, **kwargs)
        made(scaler)


def scale_of(scaler: Any) -> torch.Tensor | None:
    """get_scale would make the host wait for the GPU, and so hide a race."""
    return getattr(scaler, "_scale", None)
