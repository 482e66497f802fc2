"""Hooks on all modules, optimizers and tensors of a process."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from .patching import Function, replace

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def on_every_forward(before: Function) -> None:
    torch.nn.modules.module.register_module_forward_pre_hook(before)


def on_every_update(before: Function, after: Function) -> None:
    optimizers = importlib.import_module("torch.optim.optimizer")
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def when_gradients_are_ready(
    args: tuple[Any, ...], kwargs: dict[str, Any], then: Callable[[], object]
) -> Arguments | None:
    """For a hook before an update to return. That is at once, or after each call of a closure."""
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    if not callable(closure):
        then()
        return None

    def evaluate() -> Any:
        loss = closure()
        then()
        return loss

    if "closure" in kwargs:
        return args, {**kwargs, "closure": evaluate}
    return (args[0], evaluate, *args[2:]), kwargs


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


def before_data_is_replaced(note: Callable[[torch.Tensor], object]) -> None:
    data: Any = torch._C.TensorBase.data

    def assign(tensor: torch.Tensor, values: torch.Tensor) -> None:
        note(tensor)
        data.__set__(tensor, values)

    torch.Tensor.data = property(data.__get__, assign)  # type: ignore[assignment]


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


def around_module_calls(call: Function) -> None:
    """`call` gets the real call and the module, before any hook has run."""
    replace("__call__", torch.nn.Module)(call)


def on_new_module(made: Callable[[torch.nn.Module], object]) -> None:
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


def on_every_pass(begun: Function, indexed: Function, fetched: Function) -> None:
    """Over a DataLoader. Each gets its iterator; and then the loader, a batch's indices, or whether
    the pass has ended."""
    kind = importlib.import_module("torch.utils.data.dataloader")._BaseDataLoaderIter
    for name in ("__init__", "_reset"):

        @replace(name, kind)
        def begin(original: Function, iterator: Any, loader: Any, /, *args: Any, **kw: Any) -> None:
            original(iterator, loader, *args, **kw)
            begun(iterator, loader)

    @replace("_next_index", kind)
    def next_index(original: Function, iterator: Any) -> Any:
        indexed(iterator, indices := original(iterator))
        return indices

    @replace("__next__", kind)
    def fetch(original: Function, iterator: Any) -> Any:
        try:
            batch = original(iterator)
        except StopIteration:
            fetched(iterator, True)
            raise
        fetched(iterator, False)
        return batch


def after_every_draw(drawn: Callable[[str, object], object]) -> None:
    """TorchScript and `with torch.device` know these functions by identity, and must go on to."""
    importlib.import_module("torch.utils._device")._device_constructors()
    builtins = importlib.import_module("torch.jit._builtins")
    builtins._get_builtin_table()

    def draw(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        drawn(original.__name__, result := original(*args, **kwargs))
        return result

    replace("normal_", torch.Tensor)(draw)
    for name in ("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "normal"):
        replace(name, torch)(draw)
        builtins._register_builtin(getattr(torch, name), f"aten::{name}")


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def is_loss(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.loss._Loss)


def saved_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its own, of those that a checkpoint would hold."""
    own = module.named_buffers(recurse=False)
    return {name: buffer for name, buffer in own if name not in module._non_persistent_buffers_set}
