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


def around_backward(run: Function) -> None:
    """It gets a function of the roots' gradients, the roots, and those gradients. Some frameworks
    go past torch.autograd.backward, straight to the engine."""
    real: Any = torch.autograd.Variable._execution_engine

    class Engine:
        def __getattr__(self, name: str) -> Any:
            return getattr(real, name)

        def run_backward(self, tensors: Any, grad_tensors: Any, *args: Any, **kwargs: Any) -> Any:
            def go_on(gradients: list[torch.Tensor]) -> Any:
                return real.run_backward(tensors, tuple(gradients), *args, **kwargs)

            if not kwargs.get("accumulate_grad"):
                return go_on(grad_tensors)
            return run(go_on, list(tensors), list(grad_tensors))

    torch.autograd.Variable._execution_engine = Engine()  # type: ignore[assignment]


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


def around_module_calls(call: Function, made: Callable[[torch.nn.Module], object]) -> None:
    """`call` gets the real call and the module, before any hook has run."""
    replace("__call__", torch.nn.Module)(call)
    for name in ("__init__", "__setstate__"):  # the second for deepcopy

        @replace(name, torch.nn.Module)
        def make(original: Function, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            made(module)
            return original(module, *args, **kwargs)


def before_collating(change: Callable[[Any], Any]) -> None:
    """Of each fetch of a DataLoader, whose workers are turned off."""
    loaders = importlib.import_module("torch.utils.data.dataloader")

    @replace("_get_iterator", loaders.DataLoader)
    def iterate(original: Function, loader: Any) -> Any:
        vars(loader).update(num_workers=0, timeout=0)
        return original(loader)

    @replace("__init__", loaders._BaseDataLoaderIter)
    def begin(original: Function, iterator: Any, loader: Any) -> None:
        original(iterator, loader)
        collate = iterator._collate_fn
        if iterator._auto_collation:
            iterator._collate_fn = lambda samples: collate(change(samples))


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def is_loss(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.loss._Loss)


def saved_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its own, of those that a checkpoint would hold."""
    own = module.named_buffers(recurse=False)
    return {name: buffer for name, buffer in own if name not in module._non_persistent_buffers_set}
