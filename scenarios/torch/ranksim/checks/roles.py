"""Which ranks are replicas of which.

Ranks that send each other messages are a pipeline's stages. Ranks that communicate inside a forward
pass share a model out, as in tensor, context or expert parallelism. Only ranks with the same part
in both can be replicas of a whole model.
"""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from ..activity.events import (
    IN_MODEL,
    LATER_STAGE,
    MESSAGES,
    PARAMETER,
    REPLICATED_DATA,
    SHARDED_DATA,
    Entry,
    Ranks,
    State,
    Tie,
)
from ..activity.log import Reader

Item = TypeVar("Item")

_UPDATES_THAT_SHOW_TWINS = 3


def alike(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The sets of two or more with one key. A key of None is like no other."""
    by_key = collections.defaultdict(list)
    for item in items:
        by_key[key(item)].append(item)
    return [same for own, same in by_key.items() if own is not None and len(same) > 1]


def _connected(count: int, ties: Iterable[Iterable[int]]) -> list[Ranks]:
    """For each rank, all that a chain of ties leads to."""
    parts: list[Ranks] = [(rank,) for rank in range(count)]
    for tie in ties:
        if len(touched := {parts[rank][0]: parts[rank] for rank in tie}) > 1:
            joined = tuple(sorted(itertools.chain(*touched.values())))
            for rank in joined:
                parts[rank] = joined
    return parts


def _twins(record: Reader) -> list[list[int]]:
    """Ranks whose modules have the same weights after the first updates."""
    weights: dict[int, list[int | float]] = collections.defaultdict(list)
    for stream in record.streams(State):
        for rank, states in stream.items():
            first = list(itertools.islice(states, _UPDATES_THAT_SHOW_TWINS))
            entries = map(Entry._make, first[0].new_entries if first else ())
            own = [i for i, e in enumerate(entries) if e.kind == PARAMETER and e.has_module]
            for state in first[:-1] or first:
                weights[rank] += [state.settled[i] or (state.after[i:] or [0])[0] for i in own]
    return alike(weights, lambda rank: tuple(weights[rank]) if any(weights[rank]) else None)


class Roles:
    def __init__(self, record: Reader, count: int):
        ties = collections.defaultdict(set)
        for kind, ranks in itertools.chain(*record.of_ranks(Tie).values()):
            ties[kind].add(ranks)
        pipelines = _connected(count, ties[MESSAGES])
        self.stage = [
            -1 - rank if (rank,) in ties[LATER_STAGE] and len(part) == 1 else part.index(rank)
            for rank, part in enumerate(pipelines)
        ]
        self.partners = _connected(count, ties[IN_MODEL])
        self.part = [(self.stage[r], part.index(r)) for r, part in enumerate(self.partners)]

        declared = [*ties[REPLICATED_DATA], *ties[SHARDED_DATA]]
        self.declared_peers = _connected(count, declared)
        peers = _connected(count, [*declared, *_twins(record)])
        # Each set is meant to train one model on different data.
        self.data_parallel = alike(range(count), lambda rank: (peers[rank][0], self.part[rank]))
