"""Which of the ranks' tensors are copies of one another.

DDP and DTensors say so. Otherwise copies get one gradient, or have begun equal. That alone is not
enough: stages and shards may share a seed, and shards may all begin as zeros.
"""

import collections
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ..activity.events import PARAMETER, Entry
from .roles import Roles, alike


class Copies(NamedTuple):
    entry: Entry
    is_declared: bool
    began_equal: bool
    places: tuple[tuple[int, int], ...]  # each one's rank, and its position among the entries


class _Start:
    """A rank's first weights, as far as they are random: of each module, and of the whole model."""

    def __init__(self, entries: list[Entry]):
        of_modules = collections.defaultdict(list)
        for entry in entries:
            if entry.kind == PARAMETER and not entry.is_constant:
                of_modules[entry.name.rpartition(".")[0]].append(entry.first)
        self.of_modules = {name: hash(tuple(firsts)) for name, firsts in of_modules.items()}
        self.whole = hash(tuple(self.of_modules.values())) if of_modules else None

    def beside(self, entry: Entry) -> int | None:
        return self.of_modules.get(entry.name.rpartition(".")[0]) if entry.has_module else None


def copies_among(entries: dict[int, list[Entry]], roles: Roles) -> Iterator[Copies]:
    starts = {rank: _Start(own) for rank, own in entries.items()}
    have_own_shards = {
        partners: len({starts[rank].whole for rank in partners if rank in starts}) > 1
        for partners in set(roles.partners)
    }

    def declared(rank: int, entry: Entry) -> Hashable:
        return entry.replicas or None

    def with_the_same_part(rank: int, entry: Entry) -> Hashable:
        if entry.is_declared or entry.replicas:
            return None
        evidence = not entry.is_constant or starts[rank].beside(entry) or starts[rank].whole
        if not evidence and (entry.has_module or not entry.shape):
            peers = roles.declared_peers[rank]
            evidence = entry.kind != PARAMETER or peers[0] + 1
        return (roles.part[rank], entry.first, evidence) if evidence else None

    def beside_other_shards(rank: int, entry: Entry) -> Hashable:
        partners = roles.partners[rank]
        if entry.is_declared or not have_own_shards[partners]:
            return None
        evidence = not entry.is_constant or entry.is_norm or starts[rank].beside(entry)
        return (partners[0], roles.stage[rank], entry.first, evidence) if evidence else None

    def with_one_gradient(rank: int, entry: Entry) -> Hashable:
        return None if entry.is_declared or entry.replicas else entry.gradient or None

    places = [(rank, position) for rank, own in entries.items() for position in range(len(own))]
    for rule in (declared, with_the_same_part, beside_other_shards, with_one_gradient):
        keys = {}
        for rank, position in places:
            entry = entries[rank][position]
            if (key := rule(rank, entry)) is not None:
                keys[rank, position] = (key, entry.name, entry.shape)
        for same in alike(keys, keys.get):
            rank, position = same[0]
            began_equal = len({entries[r][p].first for r, p in same}) == 1
            yield Copies(entries[rank][position], rule is declared, began_equal, tuple(same))
