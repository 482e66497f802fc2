"""Replicas of a whole model are fed different data."""

import array
import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..activity.events import Step
from .record import Found, Record, at, ranks_text
from .roles import alike

_ROWS_PAST_CHANCE, _STEPS_PAST_CHANCE = 16, 3
_FEWEST_SAMPLES, _MOST_SAMPLES = 8, 1 << 14
_NEARLY_ALL = 0.9  # a last batch may be dropped, and a few samples may be alike
_ADVICE = (
    "The replicas repeat each other's work, and the batch is smaller than it seems. Give each its "
    "own share: a DistributedSampler, an iterable data set that is split by rank, or a seed that "
    "depends on RANK and not on LOCAL_RANK."
)


@dataclass
class _Streak:
    first: Step
    steps: int = 0
    rows: set[int] = field(default_factory=set)

    @property
    def is_past_chance(self) -> bool:
        return len(self.rows) >= _ROWS_PAST_CHANCE and self.steps >= _STEPS_PAST_CHANCE


class _SameBatches:
    """Ranks may also be given one batch and each take the loss of a part of it. Then their losses
    differ though their random numbers do not."""

    def __init__(self) -> None:
        self._streaks: dict[tuple[int, ...], _Streak] = {}
        self._random_states: dict[int, int] = {}
        self._count = 0

    def add(self, steps: dict[int, Step]) -> Iterator[Found]:
        self._count += 1
        self._random_states |= {r: s.random_state for r, s in steps.items() if s.random_state}
        earlier, self._streaks = self._streaks, {}
        for ranks in map(tuple, alike(steps, lambda rank: (steps[rank].rows, steps[rank].inputs))):
            have_one_seed = len({self._random_states.get(rank) for rank in ranks}) == 1
            if have_one_seed and len({steps[rank].loss for rank in ranks}) > 1:
                continue
            streak = self._streaks[ranks] = earlier.get(ranks) or _Streak(steps[ranks[0]])
            if not streak.is_past_chance:
                streak.steps += 1
                streak.rows.update(array.array("Q", steps[ranks[0]].rows))
                if streak.is_past_chance:
                    yield self._finding(ranks, streak.first)

    def end(self) -> Iterator[Found]:
        """One row, again and again, is a stand-in for data."""
        for ranks, streak in self._streaks.items():
            if streak.steps == self._count and len(streak.rows) > 1 and not streak.is_past_chance:
                yield self._finding(ranks, streak.first)

    def _finding(self, ranks: tuple[int, ...], first: Step) -> Found:
        what = f"{ranks_text(ranks)} feed the same batches to their models{at(first.site)}"
        return Found("same-data", "warning", what, _ADVICE, first.number)


class _SameSamples:
    """In another order. Ranks that draw with replacement overlap too, but repeat themselves."""

    def __init__(self) -> None:
        self._first: Step | None = None
        self._rows: dict[int, array.array[int]] = {}

    def add(self, steps: dict[int, Step]) -> Iterator[Found]:
        step = next(iter(steps.values()))
        if self._first and self._first.epoch != step.epoch:
            yield from self.end()
        if step.epoch:
            self._first = self._first or step
            for rank, own in steps.items():
                rows = self._rows.setdefault(rank, array.array("Q"))
                # Those with the lowest prints stand for a long epoch's samples.
                rows.extend(array.array("Q", own.rows))
                if len(rows) > _MOST_SAMPLES:
                    self._rows[rank] = array.array("Q", heapq.nsmallest(_MOST_SAMPLES // 2, rows))

    def end(self) -> Iterator[Found]:
        first, all_rows = self._first, self._rows
        self._first, self._rows = None, {}
        holders: dict[int, tuple[int, set[int]]] = {}  # by a few of their samples
        for rank, rows in all_rows.items():
            own = set(sorted(rows)[: _MOST_SAMPLES // 2])
            if len(own) < max(_FEWEST_SAMPLES, _NEARLY_ALL * min(len(rows), _MOST_SAMPLES // 2)):
                continue
            for sample in heapq.nsmallest(_FEWEST_SAMPLES, own):
                other, theirs = holders.setdefault(sample, (rank, own))
                if first and other != rank and len(own & theirs) >= _NEARLY_ALL * len(own):
                    what = f"{ranks_text([other, rank])} feed the same samples to their models"
                    what += f"{at(first.site)}, within one epoch"
                    yield Found("same-data", "warning", what, _ADVICE, first.number)
                    return


def check(record: Record) -> Iterator[Found]:
    sets = [(ranks, _SameBatches(), _SameSamples()) for ranks in record.roles.data_parallel]
    of_samples: list[Found] = []
    for all_steps in record.steps() if sets else ():
        for ranks, batches, samples in sets:
            own = {rank: all_steps[rank] for rank in ranks if rank in all_steps}
            if steps := {rank: s for rank, s in own.items() if s.rows and s.has_reduced}:
                yield from batches.add(steps)
                of_samples = of_samples or list(samples.add(steps))
    for _, batches, samples in sets:
        yield from batches.end()
        of_samples += samples.end()
    yield from of_samples
