"""Hooks on all modules, optimizers and tensors of a process."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from .patching import Function, replace


def on_every_forward(before: Function) -> None:
    torch.nn.modules.module.register_module_forward_pre_hook(before)


def on_every_update(before: Function, after: Function) -> None:
    optimizers = importlib.import_module("torch.optim.optimizer")
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def on_new_optimizer(made: Callable[[torch.optim.Optimizer], object]) -> None:
    @replace("__init__", torch.optim.Optimizer)
    def initialise(original: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        made(optimizer)


def on_read_past_dispatcher(read: Callable[[torch.Tensor, str], object]) -> None:
    """The ways to a tensor's values that a dispatch mode does not see."""
    for name in ("tolist", "numpy", "__repr__", "__reduce_ex__"):

        @replace(name, torch.Tensor)
        def watched(original: Function, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            read(tensor, original.__name__.strip("_"))
            return original(tensor, *args, **kwargs)


def after_backward(ended: Callable[[], object]) -> None:
    """Autograd has by then undone what its hooks did to the dispatch modes."""

    @replace("_engine_run_backward", torch.autograd)
    def backward(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        ended()
        return result


def backward_on_calling_thread(set_in_backward: Callable[[bool], object]) -> None:
    """A GPU's would run on a thread of its own, which has no Python stack."""

    @replace("_engine_run_backward", torch.autograd)
    def backward(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        set_in_backward(True)
        try:
            with torch.autograd.set_multithreading_enabled(False):
                return original(*args, **kwargs)
        finally:
            set_in_backward(False)


def on_question_about_gpus(asked: Callable[[], object]) -> None:
    for name in ("is_available", "device_count"):

        @replace(name, torch.cuda)
        def answer(original: Function) -> Any:
            asked()
            return original()
