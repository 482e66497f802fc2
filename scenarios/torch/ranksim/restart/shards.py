"""Reading a rank's tensors as Shards, for --restart-ranks."""

import ctypes

import numpy as np
from torch import Tensor

from ..activity.prints import readable
from ..internals.modes import unseen
from ..internals.tensors import is_dtensor
from ..observe.placements import UnknownPlacement, held_indices
from . import sums
from .logs import Shard


def _words(tensor: Tensor) -> sums.Words | None:
    if (local := readable(tensor)) is None:
        return None
    data = ctypes.string_at(local.data_ptr(), local.nbytes)
    bits = np.frombuffer(data, f"u{min(local.itemsize, 8)}").reshape(local.numel(), -1)
    return sums.scrambled(bits.sum(axis=1, dtype=np.uint64)).reshape(local.shape or 1)


def of_weight(tensor: Tensor) -> Shard | None:
    if (words := _words(tensor)) is None:
        return None
    if not is_dtensor(tensor) or not tensor.ndim:
        return sums.shard_of(words, None)
    try:
        with unseen():
            indices = [np.array(own.tolist(), np.int64) for own in held_indices(tensor)]
    except UnknownPlacement:
        return sums.shard_of(words, None)
    return sums.shard_of(words, indices if tuple(map(len, indices)) == words.shape else None)


def of_state(state: Tensor, weight: Tensor) -> Shard | None:
    """Each element is bound to its weight's, which says where it belongs under any layout."""
    words, beside = _words(state), _words(weight)
    if words is None:
        return None
    if beside is not None and beside.shape == words.shape:
        words = sums.scrambled(sums.scrambled(words) + beside)
    return sums.shard_of(words, None)
