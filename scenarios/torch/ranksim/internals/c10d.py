"""Where torch.distributed is made to build our groups and stores in the place of its own."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .patching import Function, replace, replace_in_torch

BACKEND = "ranksim"


@dataclass
class NewGroup:
    """What a member says of a group that it makes."""

    name: str  # PyTorch's: a count of the groups made so far
    description: str | None
    index: int
    size: int
    members: list[int]  # empty for the default group
    backend: str  # that it asked for
    store: dist.Store
    timeout: timedelta
    device: torch.device | None  # that it is bound to


class _Backend:
    """Libraries ask a group for its backend to learn what it can do."""

    supports_coalescing = supports_splitting = supports_shrinking = False
    supports_time_estimate = False

    def __init__(self, group: GroupBase, name: str):
        self._group = group
        self.options = group.options
        self._name = name

    def name(self) -> str:
        return self._name

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def _set_default_timeout(self, timeout: timedelta) -> None:
        self.options._timeout = timeout

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)


class ProcessGroupGloo(_Backend):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dist.ProcessGroupGloo  # for isinstance


class ProcessGroupNCCL(_Backend):
    """Its settings tune speed, and are only kept."""

    class NCCLConfig(types.SimpleNamespace):
        pass

    class Options:
        def __init__(self, is_high_priority_stream: bool = False):
            self.is_high_priority_stream = is_high_priority_stream
            self.config = ProcessGroupNCCL.NCCLConfig()


class GroupBase(dist.ProcessGroup):
    """What PyTorch otherwise keeps in a C++ backend, and the private names of a group's methods."""

    def __init__(self, index: int, size: int):
        super().__init__(index, size)  # type: ignore[call-arg, arg-type]
        self.collectives = 0
        self.store: dist.Store | None = None
        self._name = self._description = ""
        self.options = types.SimpleNamespace(_timeout=None)
        # Without GPUs every group is said to be gloo's, and takes host tensors.
        self.is_as_asked = False
        self.backends = {"cpu": "gloo"}  # by type of device

    def backend_for(self, device: torch.device) -> str:
        if self.is_as_asked and device.type not in self.backends:
            raise RuntimeError(f"No backend type associated with device type {device.type}")
        return self.backends.get(device.type, "gloo")

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(kind) for kind in self.backends]

    def _get_backend(self, device: torch.device) -> Any:
        name = self.backend_for(torch.device(device))
        return (ProcessGroupNCCL if name == "nccl" else ProcessGroupGloo)(self, name)

    def _get_backend_name(self) -> str:
        return self.backends.get("cuda", "gloo")

    name = _get_backend_name

    def getBackendName(self) -> str:
        return BACKEND  # for C++, which would look for gloo's own class

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store | None:
        return self.store

    def _get_sequence_number_for_group(self) -> int:
        return self.collectives

    def _set_sequence_number_for_group(self) -> None:
        pass

    def _start_coalescing(self, device: torch.device) -> None:
        self.begin_batch()

    def _end_coalescing(self, device: torch.device) -> Any:
        return self.end_batch()

    def _allgather_base(self, *args: Any, **kwargs: Any) -> Any:
        return self.all_gather_single(*args, **kwargs)

    def _reduce_scatter_base(self, *args: Any, **kwargs: Any) -> Any:
        return self.reduce_scatter_single(*args, **kwargs)

    def begin_batch(self) -> None:
        raise NotImplementedError

    def end_batch(self) -> Any:
        raise NotImplementedError


class WorkBase(dist.Work):
    def _source_rank(self) -> int:
        return self.source_rank()


class StoreBase(dist.Store):
    """C++ looks for a few of a store's methods under its own names."""

    def deleteKey(self, key: str) -> bool:
        return self.delete_key(key)

    def getNumKeys(self) -> int:
        return self.num_keys()

    def listKeys(self) -> list[str]:
        return self.list_keys()


def premultiplier(op: Any) -> Any:
    """The number or tensor of a ReduceOp.PREMUL_SUM."""
    return op.__getstate__()[1]


def _check_backend(backend: str) -> None:
    for name in (part.rpartition(":")[2] for part in backend.split(",")):
        if name not in dist.Backend.backend_list:
            raise AssertionError(f"Unknown backend type {name}")


def _backends_of(asked: str) -> dict[str, str]:
    usual = {"undefined": "cpu:gloo,cuda:nccl", "nccl": "cuda:nccl"}
    config = asked if ":" in asked else usual.get(asked, "cpu:gloo,cuda:gloo")
    return {device: name for device, _, name in (part.partition(":") for part in config.split(","))}


def offer_nccl() -> None:
    """As a CUDA build has it."""
    names = {"ProcessGroupNCCL": ProcessGroupNCCL, "default_pg_nccl_timeout": timedelta(minutes=10)}
    vars(c10d).update(names, _NCCL_AVAILABLE=True)
    for module in ("torch.distributed", "torch._C._distributed_c10d"):
        vars(sys.modules[module])["ProcessGroupNCCL"] = ProcessGroupNCCL


def take_over_groups(
    make: Callable[[int, int], GroupBase],
    connect: Callable[[Any, NewGroup], None],
    has_gpus: bool = False,
) -> None:
    """Whatever backend is asked for, a member's group comes from `make`, and goes to `connect`."""
    dist.Backend.register_backend(
        BACKEND, lambda store, index, size, timeout: make(index, size), devices=["cpu"]
    )

    @replace("_new_process_group_helper", c10d)
    def new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
        size, index, members, backend, store, name, *rest = args
        if backend == "fake":  # it talks to nobody
            return original(*args, **kwargs)
        _check_backend(backend)
        device = kwargs.get("device_id") if has_gpus else None
        kwargs["device_id"] = None
        group, own_store = original(size, index, members, BACKEND, store, name, *rest, **kwargs)
        if isinstance(group, GroupBase) and not group.store:
            group.store = own_store
            # Scripts and libraries choose devices and code paths by the backend's name.
            said = backend if has_gpus else dist.Backend.GLOO
            config = ",".join(map(":".join, _backends_of(said).items()))
            c10d._world.pg_map[group], c10d._world.pg_backend_config[group] = (
                (said, own_store),
                config,
            )
            if has_gpus:
                group.is_as_asked, group.backends = True, _backends_of(said)
            if device:
                group.bound_device_id = device
            timeout = group.options._timeout = kwargs["timeout"]
            described = (name, kwargs.get("group_desc"), index, size, members, backend, store)
            connect(group, NewGroup(*described, timeout, device))
        return group, own_store


def take_over_rendezvous(
    meet: Callable[[str, int, int, timedelta], tuple[dist.Store, int, int] | None],
) -> None:
    """Only that of init_process_group. PyTorch's own goes on where `meet` gives None."""
    original = c10d.rendezvous  # type: ignore[attr-defined]

    def rendezvous(url: str, index: int, size: int, timeout: timedelta) -> Iterator[Any]:
        met = meet(url, index, size, timeout)
        return iter([met]) if met else original(url, index, size, timeout=timeout)

    c10d.rendezvous = rendezvous  # type: ignore[attr-defined]


def take_over_tcp_store(replacement: type) -> None:
    replace_in_torch(dist.TCPStore, replacement)


def after_default_group(destroyed: Callable[[], None]) -> None:
    @replace("destroy_process_group", c10d)
    def destroy(original: Function, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if not dist.is_initialized():
            destroyed()


def around_message_batches(around: Callable[[Callable[[], Any]], Any]) -> None:
    @replace("batch_isend_irecv", c10d)
    def batched(original: Function, *args: Any, **kwargs: Any) -> Any:
        return around(lambda: original(*args, **kwargs))


def split_by_new_groups() -> None:
    """A mesh splits its groups off the default one if that is bound to a GPU."""

    @replace("split_group", c10d)
    def split(
        _: Function,
        parent_pg: Any = None,
        split_ranks: Any = None,
        timeout: timedelta | None = None,
        pg_options: Any = None,
        group_desc: str | None = None,
        backend: str | None = None,
    ) -> Any:
        if not split_ranks:
            raise ValueError("split_ranks cannot be None or empty")
        parent: Any = parent_pg or dist.group.WORLD
        ranks = dist.get_process_group_ranks(parent)
        own = [[ranks[index] for index in part] for part in split_ranks if parent.rank() in part]
        if not own:
            return None
        backend = backend or dist.get_backend(parent)
        return dist.new_group(
            own[0], timeout, backend, use_local_synchronization=True, group_desc=group_desc
        )


def refuse_what_needs_a_backend(refuse: Callable[[str], NoReturn]) -> None:
    def refusing(what: str) -> Function:
        return lambda *args, **kwargs: refuse(what)

    with contextlib.suppress(AttributeError):  # an older PyTorch lacks it
        replace("shrink_group", c10d)(refusing("shrink_group"))
    if rpc := sys.modules.get("torch.distributed.rpc"):
        replace("init_rpc", rpc)(refusing("torch.distributed.rpc"))
