"""Happens-before among the ranks, by vector clocks. A rank's clock ticks at each use of a file."""

import collections
from typing import Any

from ..activity.events import TAKES, Flow

Clock = dict[int, int]  # by rank; never changed, so that ranks can share one


def _joined(one: Clock, other: Clock) -> Clock:
    if one is other:
        return one
    later = {rank: tick for rank, tick in one.items() if tick > other.get(rank, 0)}
    return other | later if later else other


class Ordering:
    def __init__(self) -> None:
        nothing: Clock = {}
        self.clocks: dict[int, Clock] = collections.defaultdict(lambda: nothing)
        self._given: dict[Any, Clock] = {}
        self._takers: dict[Any, int] = {}

    def follow(self, rank: int, flow: Flow) -> None:
        _, key, takers = flow
        if takers != TAKES:
            self._given[key] = _joined(self.clocks[rank], self._given.get(key, self.clocks[rank]))
            self._takers.setdefault(key, takers)
        elif key in self._given:
            self.learn(rank, self._given[key])
            self._takers[key] -= 1
            if not self._takers[key]:
                del self._given[key], self._takers[key]

    def learn(self, rank: int, clock: Clock) -> None:
        self.clocks[rank] = _joined(self.clocks[rank], clock)

    def tick(self, rank: int) -> int:
        clock = self.clocks[rank]
        self.clocks[rank] = clock | {rank: clock.get(rank, 0) + 1}
        return self.clocks[rank][rank]

    def knows(self, rank: int, other: int, tick: int) -> bool:
        return self.clocks[rank].get(other, 0) >= tick
