"""When two ranks use a file or folder and one changes it, communication orders them."""

import collections
import os
from collections.abc import Iterator
from typing import NamedTuple

from ..activity.events import (
    APPEND,
    FOUND,
    LOCK,
    MAKE,
    MISSED,
    READ,
    REMOVE,
    UNLOCK,
    WRITE,
    FileUse,
    Flow,
    Line,
)
from ..activity.log import merged
from . import source
from .ordering import Clock, Ordering
from .record import Found, Record, at

_LOOK, _INSIDE = "looks for", "uses something in"
_CHANGES = (WRITE, MAKE, REMOVE)
_CLASHES = {
    WRITE: {WRITE, READ, APPEND, REMOVE, _LOOK},
    MAKE: {MAKE, REMOVE, _LOOK},
    REMOVE: {REMOVE, READ, APPEND, _INSIDE, _LOOK},
}
_FIXES = {
    WRITE: "A file can be torn, or read while it is old or half written. Let one rank write it, "
    "and put a barrier before any other uses it.",
    MAKE: "A rank can find the folder missing, or made since it looked. Let every rank make it "
    "with exist_ok=True, or let one make it before a barrier.",
    REMOVE: "It can be gone while it is in use. Let one rank remove or rename it, between "
    "barriers.",
}


class _Use(NamedTuple):
    rank: int
    use: str
    site: str
    is_tolerant: bool = False
    locks: frozenset[str] = frozenset()  # that were held


def _parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def _clash(one: _Use, other: _Use) -> bool:
    if one.use == other.use and one.is_tolerant and other.is_tolerant:
        return False
    return other.use in _CLASHES.get(one.use, ()) or one.use in _CLASHES.get(other.use, ())


class _Survey:
    """What must be known beforehand, since it may come late in this run's schedule."""

    def __init__(self, record: Record):
        changed: set[str] = set()
        self.locks: set[str] = set()
        self.makers: dict[str, _Use] = {}  # of the folders that were not there
        self.deciding_looks: set[tuple[str, Line]] = set()
        self.first_steps: dict[tuple[int, str], int] = {}  # by rank and site
        new: set[str] = set()
        makers: dict[str, _Use] = {}
        for rank, uses in record.of_ranks(FileUse).items():
            looks: dict[str, Line] = {}
            for each in uses:
                self.first_steps.setdefault((rank, each.site), each.step)
                if each.use in (FOUND, MISSED) and each.lines:
                    looks[each.path] = each.lines[0]
                elif each.use in (MISSED, LOCK):
                    (new if each.use == MISSED else self.locks).add(each.path)
                elif each.use in (*_CHANGES, APPEND):
                    changed.add(each.path)
                    self._note_decision(looks.pop(each.path, None), each)
                if each.use == MAKE:
                    makers.setdefault(each.path, _Use(rank, MAKE, each.site))
        self.changed = changed
        self.makers = {path: maker for path, maker in makers.items() if path in new}

    def _note_decision(self, look: Line | None, act: FileUse) -> None:
        if look and act.use in _CHANGES and not _is_tolerant(act):
            if any(source.alone_decides(look, line) for line in act.lines):
                self.deciding_looks.add((act.path, look))

    def bears_on(self, path: str) -> bool:
        return path in self.changed or not self.changed.isdisjoint(_parents(path))


def _is_tolerant(use: FileUse) -> bool:
    is_tried = use.use in (MAKE, REMOVE) and any(map(source.catches_errors, use.lines[:1]))
    return use.is_tolerant or is_tried


class _Replay:
    def __init__(self, survey: _Survey):
        self.ordering = Ordering()
        self.races: set[tuple[str, _Use, _Use]] = set()
        self._survey = survey
        self._ticks: dict[str, dict[_Use, int]] = collections.defaultdict(dict)  # the latest
        self._ensured: dict[str, dict[int, int]] = collections.defaultdict(dict)  # the first
        self._creations: dict[str, Clock] = {}
        self._held: dict[int, frozenset[str]] = collections.defaultdict(frozenset)
        self._taken: dict[int, set[str]] = collections.defaultdict(set)

    def follow(self, rank: int, event: FileUse) -> None:
        path, use = event.path, event.use
        if use == LOCK:
            self._held[rank] |= {path}
            self._taken[rank].add(path)
        elif use == UNLOCK or (use == REMOVE and path in self._held[rank]):
            self._held[rank] -= {path}
        if use == FOUND and event.lines and source.polls(event.lines[0]):
            self.ordering.learn(rank, self._creations.get(path, {}))
        is_lock = path in self._survey.locks
        if not (is_lock or self._survey.bears_on(path)):
            return

        tick = self.ordering.tick(rank)
        if use in (WRITE, APPEND, MAKE, LOCK):
            self._creations[path] = self.ordering.clocks[rank]
        if use in (FOUND, MAKE):
            for folder in (path, *_parents(path)):
                self._ensured[folder].setdefault(rank, tick)
        if is_lock:
            return
        if use in (FOUND, MISSED):
            if not event.lines or (path, event.lines[0]) not in self._survey.deciding_looks:
                return
            use = _LOOK
        own = _Use(
            rank, use, event.site, _is_tolerant(event), self._held[rank] & self._survey.locks
        )
        self._add(path, own, tick)
        for folder in filter(self._survey.changed.__contains__, _parents(path)):
            self._add(folder, own._replace(use=_INSIDE), tick)
            if use in (WRITE, APPEND):
                self._need(folder, own)

    def _add(self, path: str, own: _Use, tick: int) -> None:
        for other, theirs in self._ticks[path].items():
            if not self.ordering.knows(own.rank, other.rank, theirs) and _clash(own, other):
                is_locked = (
                    other.locks & self._taken[own.rank] or own.locks & self._taken[other.rank]
                )
                if not is_locked:
                    self._report(path, own, other)
        self._ticks[path][own] = tick

    def _need(self, folder: str, own: _Use) -> None:
        maker = self._survey.makers.get(folder)
        known = (self.ordering.knows(own.rank, *each) for each in self._ensured[folder].items())
        if maker and maker.rank != own.rank and not any(known):
            self._report(folder, maker, own._replace(use=_INSIDE))

    def _report(self, path: str, *uses: _Use) -> None:
        one, other = sorted(_Use(*use[:3]) for use in uses)
        self.races.add((path, one, other))


def _finding(survey: _Survey, path: str, one: _Use, other: _Use) -> Found:
    change = next(use for use in _CHANGES if use in (one.use, other.use))
    name = os.path.relpath(path) if path.startswith(os.getcwd() + os.sep) else path
    what = (
        f"rank {one.rank} {one.use} {name}{at(one.site)} and rank {other.rank} {other.use} it"
        f"{at(other.site)}, and no communication orders them"
    )
    step = max(survey.first_steps[use.rank, use.site] for use in (one, other))
    return Found("file-race", "warning", what, _FIXES[change], step)


def check(record: Record) -> Iterator[Found]:
    if len(record.of_ranks(FileUse)) < 2 or not (survey := _Survey(record)).changed:
        return
    replay = _Replay(survey)
    for _, rank, event in merged(record.of_ranks(Flow), record.of_ranks(FileUse)):
        if isinstance(event, Flow):
            replay.ordering.follow(rank, event)
        else:
            replay.follow(rank, event)
    found = (_finding(survey, *race) for race in sorted(replay.races))
    yield from sorted(found, key=lambda each: each.step or 0)
