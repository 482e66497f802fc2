"""Which elements of its global tensor a rank's part of a DTensor holds."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..internals.tensors import is_shard, split_by
from ..messages import Message

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor


class UnknownPlacement(Exception):
    pass


def partial_term(tensor: DTensor) -> tuple[int, int, str]:
    """Which term the rank holds, of how many, and the operator that reduces them."""
    mesh, term, terms, ops = tensor.device_mesh, 0, 1, set()
    placement: Any
    for dim, placement in enumerate(tensor.placements):
        if placement.is_partial() and mesh.size(dim) > 1:
            if type(placement).__name__ != "Partial":
                raise UnknownPlacement
            term = term * mesh.size(dim) + mesh.get_local_rank(dim)
            terms *= mesh.size(dim)
            ops.add(placement.reduce_op)
    if len(ops) > 1 or not ops <= {"sum", "avg", "product", "min", "max"}:
        raise UnknownPlacement
    return term, terms, ops.pop() if ops else "sum"


def held_indices(tensor: DTensor) -> list[Tensor]:
    """For each dimension. Each placement splits the indices just as it would split the values."""
    mesh = tensor.device_mesh
    held = [torch.arange(size, device="cpu") for size in tensor.shape]
    placement: Any
    for dim, placement in enumerate(tensor.placements):
        if is_shard(placement):
            indices = held[placement.dim].view([1] * placement.dim + [held[placement.dim].numel()])
            shards = split_by(placement, indices, mesh.size(dim))
            held[placement.dim] = shards[mesh.get_local_rank(dim)].flatten()
        elif not (placement.is_replicate() or placement.is_partial()):
            raise UnknownPlacement
    return held


def _stretches(indices: Tensor) -> list[tuple[slice, int]]:
    """Each run of consecutive indices: where it is among them, and its first."""
    if not len(indices):
        return [(slice(0, 0), 0)]
    breaks = ((indices.diff() != 1).nonzero().flatten() + 1).tolist()
    ends = itertools.pairwise([0, *breaks, len(indices)])
    return [(slice(start, stop), int(indices[start])) for start, stop in ends]


def boxes_of(tensor: DTensor, local: Tensor) -> list[tuple[Message, Tensor]]:
    """The local values as boxes of the global tensor. Only a strided shard makes several."""
    held = held_indices(tensor)
    if [len(indices) for indices in held] != list(local.shape):
        raise UnknownPlacement
    term, terms, op = partial_term(tensor)
    boxes = []
    for box in itertools.product(*map(_stretches, held)):
        values = local[tuple(where for where, _ in box)]
        region: Message = {"whole": list(tensor.shape), "offset": [first for _, first in box]}
        region |= {"term": term, "terms": terms, "op": op}
        boxes.append((region, values))
    return boxes
