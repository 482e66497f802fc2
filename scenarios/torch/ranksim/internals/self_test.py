"""For a PyTorch that is newer than those tested: does each hook still see what it should?"""

import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

from . import c10d, hooks, modes

_seen: set[str] = set()


class _DoneWork(c10d.WorkBase):
    def __init__(self, tensors: Any):
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: object = None) -> bool:
        return True

    def get_future(self) -> Any:
        future: torch.futures.Future[Any] = torch.futures.Future()
        future.set_result(self._tensors)
        return future


def _noting(name: str) -> Any:
    def method(group: object, tensors: Any = None, *args: Any, **kwargs: Any) -> _DoneWork:
        _seen.add(name)
        return _DoneWork(tensors)

    return method


def _expect(name: str, action: Any) -> None:
    _seen.clear()
    action()
    if name not in _seen:
        raise AssertionError(f"the hook for {name} is not reached")


def _copy_own(group: object, outputs: Any, inputs: Any, *_: object) -> _DoneWork:
    outputs[0][0].copy_(inputs[0])
    return _DoneWork(outputs)


class _Group(c10d.GroupBase):
    allgather = _copy_own
    allreduce = _noting("all_reduce")
    broadcast = _noting("broadcast")
    all_gather_single = _noting("all_gather")
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _noting("all_gather")
    reduce_scatter_single = _noting("reduce_scatter")
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _noting("reduce_scatter")


def run() -> None:
    warnings.simplefilter("ignore")
    c10d.take_over_groups(_Group, lambda *_: _seen.add("a new group"))
    c10d.take_over_rendezvous(lambda *_: (dist.HashStore(), 0, 1))
    hooks.on_every_forward(lambda *_: _seen.add("a forward pass"))
    hooks.on_every_update(lambda *_: _seen.add("an update"), lambda *_: None)
    hooks.after_backward(lambda: _seen.add("a backward pass"))

    _expect("a new group", lambda: dist.init_process_group("gloo"))
    x, world = torch.ones(2), dist.group.WORLD
    assert world
    _expect("all_reduce", lambda: dist.all_reduce(x))
    _expect("all_reduce", lambda: functional.all_reduce(x, "sum", world) + 0)
    _expect("all_gather", lambda: functional.all_gather_tensor(x, 0, world) + 0)
    _expect("reduce_scatter", lambda: functional.reduce_scatter_tensor(x, "sum", 0, world) + 0)

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    _expect("a forward pass", lambda: model.module(x))
    _expect("all_reduce", lambda: model(x).sum().backward())
    _expect("a backward pass", lambda: model(x).sum().backward())
    _expect("an update", torch.optim.SGD(model.parameters()).step)

    watch = modes.OperandWatch(lambda tensor, operator, writes: _seen.add(f"{operator} {writes}"))
    watch.switch(on=True)
    _expect("add_ True", lambda: x.add_(1))
