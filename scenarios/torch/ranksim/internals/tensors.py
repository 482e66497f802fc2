"""Kinds of tensor, told apart without importing the modules that define them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten, tree_unflatten

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

# Children under these names are what a wrapper wraps.
WRAPPED_MODULE_NAMES = {"_checkpoint_wrapped_module", "_orig_mod", "_fsdp_wrapped_module"}


def _is_instance(thing: object, module: str, name: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def is_dtensor(tensor: Tensor) -> TypeGuard[DTensor]:
    return _is_instance(tensor, "torch.distributed.tensor._api", "DTensor")


def local_part(tensor: Tensor) -> Tensor:
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def arrived(tensor: Any) -> Tensor:
    """The result of a functional collective is waited for at its first use."""
    is_pending = _is_instance(
        tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"
    )
    return tensor.trigger_wait() if is_pending else tensor  # type: ignore[no-any-return]


def is_ordinary(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def has_memory(tensor: Tensor) -> bool:
    return is_ordinary(tensor) and tensor.layout == torch.strided and torch._C._has_storage(tensor)


def unwatched_list(tensor: Tensor) -> list[Any]:
    """Past our own hook on `tolist`."""
    return torch._C.TensorBase.tolist(tensor)


def unwatched_array(tensor: Tensor) -> Any:
    """Past our own hook on `numpy`."""
    return torch._C.TensorBase.numpy(tensor)


def leaves_of(tree: object) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """What nested lists and dicts hold, and a function that puts others in their place."""
    leaves, shape = tree_flatten(tree)
    return leaves, lambda others: tree_unflatten(others, shape)


def storage_lifetime(tensor: Tensor) -> Any:
    """Its `expired()` says whether the tensor's memory has been freed."""
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def is_shard(placement: Any) -> bool:
    return _is_instance(
        placement, "torch.distributed.tensor.placement_types", "_StridedShard"
    ) or bool(placement.is_shard())


def split_by(placement: Any, tensor: Tensor, parts: int) -> list[Tensor]:
    return list(placement._split_tensor(tensor, parts, with_padding=False)[0])
