"""What a model holds that its replicas must share, and which ranks PyTorch says those are."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import LayerNorm, Module, RMSNorm
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..internals import hooks, wrappers
from ..internals.modes import unseen
from ..internals.tensors import is_dtensor, unwatched_list
from . import census
from .events import BUFFER, PARAMETER, Entry, Ranks
from .prints import is_constant, print_of

STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class Held(NamedTuple):
    """It keeps no tensor alive, and finds one that has been replaced."""

    entry: Entry
    fetch: Callable[[], Tensor | None]
    is_frozen: bool
    peers: Ranks  # which update this tensor, or other shards of it


def members(wrapper: DistributedDataParallel) -> Ranks:
    return tuple(getattr(wrapper.process_group, "world_ranks", ()))


def _mesh_ranks(tensor: Any, only_replicas: bool) -> Ranks:
    mesh = tensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        return ()
    along = [
        slice(None) if placement.is_replicate() or not only_replicas else at
        for placement, at in zip(tensor.placements, coordinate, strict=True)
    ]
    with unseen():
        return tuple(sorted(unwatched_list(mesh.mesh[tuple(along)].flatten())))


def _held(entry: Entry, tensor: Tensor, fetch: Callable[[], Tensor | None]) -> Held:
    peers = entry.replicas
    if is_dtensor(tensor) and not entry.is_declared:
        if not peers:
            peers = _mesh_ranks(tensor, only_replicas=False)
            replicas = _mesh_ranks(tensor, only_replicas=True)
            entry = entry._replace(replicas=replicas, declarer="its placements")
        entry = entry._replace(is_declared=True)
    is_frozen = entry.kind == PARAMETER and not tensor.requires_grad and not entry.is_updated
    return Held(entry, fetch, is_frozen, peers)


def _fetcher(module: Module, table: str, name: str) -> Callable[[], Tensor | None]:
    owner = weakref.ref(module)
    return lambda: None if (alive := owner()) is None else vars(alive)[table].get(name)


def shared_buffers(module: Module) -> dict[str, Tensor]:
    """Without statistics, which are meant to be a rank's own, and caches."""
    if type(module).__module__.startswith("torch.ao."):
        return {}
    return {n: b for n, b in hooks.saved_buffers(module).items() if not n.endswith(STATISTICS)}


def of_model(
    root: Module, updated: Container[int], taken: set[int], starts: dict[int, dict[str, Entry]]
) -> Iterator[Held]:
    """It skips the modules and tensors whose ids are `taken`, and adds its own. `starts` has the
    buffers as they were before their modules first ran."""
    left_to_each_rank = functools.cache(wrappers.left_to_each_rank)
    for prefix, module, wrapper in census.walk(root):
        if id(module) in taken:
            continue
        taken.add(id(module))
        own = [(PARAMETER, *item) for item in module.named_parameters(recurse=False)]
        for kind, name, tensor in own + [(BUFFER, *i) for i in shared_buffers(module).items()]:
            if id(tensor) in taken or torch.nn.parameter.is_lazy(tensor):
                continue
            taken.add(id(tensor))
            entry = starts.get(id(module), {}).get(name) or described(name, kind, tensor)
            entry = entry._replace(
                name=prefix + name,
                site=census.site_of(module),
                has_module=True,
                is_norm=isinstance(module, LayerNorm | RMSNorm),
                is_updated=id(tensor) in updated,
            )
            if wrapper is not None and id(tensor) in left_to_each_rank(wrapper):
                entry = entry._replace(is_declared=True)
            elif wrapper is not None:
                entry = entry._replace(replicas=members(wrapper), declarer="DDP")
            yield _held(entry, tensor, _fetcher(module, f"_{kind}s", name))


def described(name: str, kind: str, tensor: Tensor) -> Entry:
    entry = Entry(name, kind, tuple(tensor.shape), "", print_of(tensor), is_constant(tensor))
    gradient = tensor.grad if tensor.is_leaf else None
    return entry if is_constant(gradient) else entry._replace(gradient=print_of(gradient))


def of_optimizer(optimizer: Optimizer, taken: Container[int]) -> Iterator[Held]:
    """Its tensors that belong to no module, such as master copies."""
    owner = weakref.ref(optimizer)

    def fetcher(group: int, index: int) -> Callable[[], Tensor | None]:
        def fetch() -> Tensor | None:
            groups = alive.param_groups[group:] if (alive := owner()) else []
            return next(iter(groups[0]["params"][index : index + 1]), None) if groups else None

        return fetch

    for number, group in enumerate(optimizer.param_groups):
        for index, tensor in enumerate(group["params"]):
            if id(tensor) not in taken:
                name = f"tensor {index} of {type(optimizer).__name__}'s group {number}"
                entry = described(name, PARAMETER, tensor)._replace(is_updated=True)
                yield _held(entry, tensor, fetcher(number, index))
