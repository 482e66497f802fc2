"""Digests that do not depend on how a tensor is shared out. All arithmetic is modulo 2^64.

Each element's bits are scrambled. `values` adds those up, and `placed` first multiplies each by
base(d) ** index[d] for every dimension d. So to move a shard along a dimension multiplies its sum
by a power of that base, and the shards' sums add up to the whole's. Padding of zeros adds nothing.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from .logs import Shard

Words = NDArray[np.uint64]

_MODULUS = 1 << 64
_ODD = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def _base(dimension: int) -> int:
    return pow(0x9E3779B97F4A7C15, 2 * dimension + 1, _MODULUS) + 8 * dimension


def scrambled(words: Words) -> Words:
    for factor in _ODD:
        words = (words ^ (words >> np.uint64(31))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def shard_of(words: Words, indices: Sequence[NDArray[np.int64]] | None) -> Shard:
    """`words` have been scrambled. A DTensor's part has global `indices` for each dimension."""
    placed = words
    for dimension, size in reversed(list(enumerate(words.shape))):
        own = np.arange(size) if indices is None else indices[dimension]
        powers = np.power(np.uint64(_base(dimension)), own.astype(np.uint64))
        placed = (placed * powers).sum(axis=-1, dtype=np.uint64)
    region = None if indices is None else hash(tuple(tuple(own.tolist()) for own in indices))
    return Shard(words.shape, int(words.sum(dtype=np.uint64)), int(placed), region)


def total(numbers: Iterable[int]) -> int:
    return sum(numbers) % _MODULUS


def joined(shards: Sequence[Shard], dimension: int) -> int:
    """The `placed` of their concatenation."""
    placed = offset = 0
    for shard in shards:
        placed += shard.placed * pow(_base(dimension), offset, _MODULUS)
        offset += shard.shape[dimension]
    return placed % _MODULUS
