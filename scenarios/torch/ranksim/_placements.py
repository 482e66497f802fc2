"""Which elements of its global tensor a rank's part of a DTensor holds."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from ._core import OPS, Dims, Region


class UnknownPlacement(Exception):
    pass


def whole_region(shape: Sequence[int]) -> Region:
    return Region(len(shape), Dims(*shape), Dims(), Dims(*shape), 0, math.prod(shape), 0, 1)


def partial_term(tensor: DTensor) -> tuple[int, int, str]:
    """Which term the rank holds, of how many, and the operator that reduces them."""
    mesh, term, terms, ops = tensor.device_mesh, 0, 1, set()
    for dim, placement in enumerate(tensor.placements):
        if placement.is_partial() and mesh.size(dim) > 1:
            if type(placement) is not Partial:
                raise UnknownPlacement
            term = term * mesh.size(dim) + mesh.get_local_rank(dim)
            terms *= mesh.size(dim)
            ops.add(placement.reduce_op.upper())
    if len(ops) > 1 or not ops <= {"SUM", "AVG", "PRODUCT", "MIN", "MAX"}:
        raise UnknownPlacement
    return term, terms, ops.pop() if ops else "SUM"


def _held_indices(tensor: DTensor) -> list[Tensor]:
    """For each dimension. Each placement splits the indices just as it would split the values."""
    mesh = tensor.device_mesh
    held = [torch.arange(size) for size in tensor.shape]
    for dim, placement in enumerate(tensor.placements):
        if isinstance(placement, Shard | _StridedShard):
            indices = held[placement.dim].view([1] * placement.dim + [held[placement.dim].numel()])
            shards, _ = placement._split_tensor(indices, mesh.size(dim), with_padding=False)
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


def pieces(tensor: DTensor, local: Tensor) -> list[tuple[Region, Tensor]]:
    """The local values as boxes of the global tensor. Only a strided shard makes several."""
    held = _held_indices(tensor)
    if [len(indices) for indices in held] != list(local.shape):
        raise UnknownPlacement
    term, terms, op = partial_term(tensor)
    boxes = []
    for box in itertools.product(*map(_stretches, held)):
        values = local[tuple(where for where, _ in box)]
        region = whole_region(values.shape)
        region.whole, region.offset = Dims(*tensor.shape), Dims(*(first for _, first in box))
        region.term, region.terms, region.op = term, terms, OPS[op]
        boxes.append((region, values))
    return boxes
