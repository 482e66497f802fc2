"""Where PyTorch and Python are changed so that a thread can stand in for a process."""

import atexit
import collections
import contextlib
import functools
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, TCPStore
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import DeviceMesh

from ._group import BACKEND, Group
from ._rank import Rank, Stopped, running_rank
from ._sources import is_users_frame

Function = Callable[..., Any]


def _replace(name: str, *owners: object) -> Callable[[Function], None]:
    """Decorates what takes the place of an attribute. It gets the original as first argument."""

    def decorate(replacement: Function) -> None:
        original = getattr(owners[0], name)

        @functools.wraps(original)
        def replaced(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        for owner in owners:
            setattr(owner, name, replaced)

    return decorate


def _calling_rank() -> Rank | None:
    return Rank.running if Rank.running and Rank.running.is_calling() else None


def _put_groups_on_the_bus() -> None:
    torch._C._distributed_c10d._set_thread_isolation_mode(True)  # type: ignore[attr-defined]
    dist.Backend.register_backend(
        BACKEND, lambda store, index, size, timeout: Group(index, size), devices=["cpu"]
    )
    stores: dict[int, HashStore] = collections.defaultdict(HashStore)  # by variant
    # Its default arguments are the world group of whichever rank imports it.
    importlib.import_module("torch.distributed.nn.functional")

    @_replace("rendezvous", c10d)
    def rendezvous(_: Function, *args: Any, **kwargs: Any) -> Iterator[tuple[Any, int, int]]:
        rank = running_rank()
        index, size = (given if given >= 0 else None for given in args[1:3])
        yield stores[rank.variant], rank.index if index is None else index, size or rank.world_size

    @_replace("_new_process_group_helper", c10d)
    def new_group(
        original: Function, size: int, index: int, members: list[int], *args: Any, **kwargs: Any
    ) -> Any:
        rank = running_rank()
        if not members and (index, size) != (rank.index, rank.world_size):
            rank.reject(
                f"init_process_group asks for rank {index} of {size}, but this is rank "
                f"{rank.index} of {rank.world_size}"
            )
        _, store, name, *rest = args
        kwargs["device_id"] = None
        group, store = original(size, index, members, BACKEND, store, name, *rest, **kwargs)
        if isinstance(group, Group) and group not in rank.groups:
            group.join(rank, members)
            # Scripts and libraries choose devices and code paths by the backend's name.
            c10d._world.pg_map[group] = (dist.Backend.GLOO, store)
            c10d._world.pg_backend_config[group] = "cpu:gloo"
            store.set_timeout(timedelta(milliseconds=1))  # no other rank runs while one waits
        return group, store

    @_replace("batch_isend_irecv", c10d, dist)
    def batch(original: Function, *args: Any, **kwargs: Any) -> Any:
        with _batch(running_rank()):
            return original(*args, **kwargs)

    @_replace("__init__", DeviceMesh)
    def new_mesh(original: Function, mesh: Any, *args: Any, **kwargs: Any) -> None:
        # DTensor caches plans by mesh, and they hold a rank's coordinates. This field is part of
        # a mesh's identity for just that reason.
        original(mesh, *args, **kwargs)
        rank = running_rank()
        mesh._thread_id, mesh._hash = (rank.world_size, rank.index), None


@contextlib.contextmanager
def _batch(rank: Rank) -> Iterator[None]:
    rank.call("rs_batch_begin", rank.handle)
    try:
        yield
    finally:
        rank.call("rs_batch_end", rank.handle)


def _refuse_what_waits_outside_the_bus() -> None:
    def refuse(what: str) -> Function:
        return lambda *args, **kwargs: running_rank().refuse(what)

    _replace("__init__", TCPStore)(refuse("TCPStore"))
    _replace("split_group", c10d, dist)(refuse("split_group"))
    _replace("shrink_group", c10d, dist)(refuse("shrink_group"))
    if rpc := sys.modules.get("torch.distributed.rpc"):
        _replace("init_rpc", rpc)(refuse("torch.distributed.rpc"))


def _watch_reads() -> None:
    """The ways to a tensor's values that a dispatch mode does not see."""
    for name in ("tolist", "numpy", "__repr__", "__reduce_ex__"):

        @_replace(name, torch.Tensor)
        def read(original: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if rank := _calling_rank():
                rank.races.check(tensor, original.__name__.strip("_"), writes=False)
            return original(tensor, *args, **kwargs)

    @_replace("_engine_run_backward", torch.autograd)
    def backward(original: Function, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if rank := _calling_rank():
            rank.races.update_mode()  # autograd has undone what its hooks did to the modes
        return result


def _follow_steps() -> None:
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    def tell_watcher(event: str) -> Function:
        def hook(*arguments: object) -> object:
            rank = _calling_rank()
            return getattr(rank.watcher, event)(*arguments) if rank else None

        return hook

    torch.nn.modules.module.register_module_forward_pre_hook(tell_watcher("before_forward"))
    register_optimizer_step_pre_hook(tell_watcher("before_update"))
    register_optimizer_step_post_hook(tell_watcher("after_update"))

    @_replace("__init__", torch.optim.Optimizer)
    def new_optimizer(original: Function, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if rank := _calling_rank():
            rank.recorder.has_optimizer = True


def _imitate_a_process() -> None:
    @_replace("signal", signal)
    def set_handler(original: Function, number: int, handler: Any) -> Any:
        return signal.getsignal(number) if _calling_rank() else original(number, handler)

    @_replace("register", atexit)
    def at_exit(original: Function, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        rank = _calling_rank()
        if not rank or not is_users_frame(sys._getframe(2)):
            return original(function, *args, **kwargs)
        rank.exit_handlers.append(functools.partial(function, *args, **kwargs))
        return function

    @_replace("excepthook", threading)
    def report_thread(original: Function, failure: threading.ExceptHookArgs) -> None:
        if failure.exc_type is not Stopped:
            original(failure)

    @_replace("_exit", os)
    def exit_now(original: Function, status: int) -> None:
        (sys.exit if _calling_rank() else original)(status)


def install() -> None:
    _put_groups_on_the_bus()
    _refuse_what_waits_outside_the_bus()
    _watch_reads()
    _follow_steps()
    _imitate_a_process()
