"""What a check is given, and what it gives."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..activity.events import Entry, Join, State, Step
from ..activity.log import Reader, side_by_side
from .roles import Roles

_MOST_RANGES = 6


class Found(NamedTuple):
    kind: str
    severity: str
    what: str
    advice: str  # why it matters, and the usual fix
    step: int | None = None
    tensor: str | None = None


class Record(Reader):
    def __init__(self, folder: Path, ranks: int):
        super().__init__(folder)
        self.ranks = ranks

    @functools.cached_property
    def roles(self) -> Roles:
        return Roles(self, self.ranks)

    @functools.cached_property
    def last_even_step(self) -> float:
        """After it, some ranks have joined under DDP's join while others trained on."""
        steps = ({j.step for j in same.values()} for same in side_by_side(self.of_ranks(Join)))
        return next((min(each) for each in steps if len(each) > 1), math.inf)

    def steps(self) -> Iterator[dict[int, Step]]:
        for steps in side_by_side(self.of_ranks(Step)):
            if next(iter(steps.values())).number > self.last_even_step:
                return
            yield steps


def with_entries(states: Iterator[State]) -> Iterator[tuple[State, list[Entry]]]:
    entries: list[Entry] = []
    for state in states:
        entries += map(Entry._make, state.new_entries)
        yield state, entries


def ranks_text(ranks: Iterable[int]) -> str:
    """Such as "rank 2", "ranks 0 and 2" or "ranks 0-3, 8"."""
    ordered = sorted(set(ranks))
    if len(ordered) <= 2:
        return f"rank{'s' * (len(ordered) > 1)} " + " and ".join(map(str, ordered))
    runs = itertools.groupby(enumerate(ordered), lambda item: item[1] - item[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    texts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
    return "ranks " + ", ".join(texts[:_MOST_RANGES]) + ", ..." * (len(texts) > _MOST_RANGES)


def at(site: str) -> str:
    return f" at {site}" if site else ""
