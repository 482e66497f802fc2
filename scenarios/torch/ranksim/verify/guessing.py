"""Guessing the layout of shards that nothing declares, from names, shapes and first values.

Parameters whose names differ only in a number that each rank counts from 0 are *kin*. Those who
hold them fall into *groups* of replicas. Taken in order, the groups must tile the one-rank model:

    one rank   | layers.0 [8, 4]     layers.1 [8, 4]   | layers.2 [8, 4]   layers.3 [8, 4] |
    rows 0-3   | group 0: its layers.0 and layers.1    | group 2: its layers.0, layers.1   |
    rows 4-7   | group 1                               | group 3                           |
"""

import collections
import math
import re
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ..findings import Undecided
from .layout import Layout, Part, all_of
from .logs import Array, Log, digest, family

Sections = dict[str, tuple[int, ...]]  # of a fused layer, in proportion; by name or family
Shape = tuple[int, ...]

_DECLARE = "Make the shards DTensors, or compare them with ranksim.record and --reference."
_FLAT = -1  # in place of a dimension
_LATER_MODEL = re.compile(r"model(\d+)\.")


class _Holder(NamedTuple):
    chunk: int  # with virtual stages a rank has several, and all first ones come first
    rank: int


class _Held(NamedTuple):
    own: str  # its name on its rank
    values: Array


Kin = dict[_Holder, list[_Held]]
Groups = list[list[_Holder]]


def _is_constant(values: Array) -> bool:
    return not values.size or bool((values == values.flat[0]).all())


def _split_of(shapes: list[Shape], full: Shape) -> int | None:
    """None if they are whole. Raises LookupError if they are no shards of it."""
    if all(shape == full for shape in shapes):
        return None
    if all(len(shape) == 1 for shape in shapes) and len(full) != 1:
        return _FLAT
    if any(len(shape) != len(full) for shape in shapes):
        raise LookupError
    dims = {dim for shape in shapes for dim, size in enumerate(shape) if size != full[dim]}
    if len(dims) > 1:
        raise LookupError
    return dims.pop()


def _extents(shapes: list[Shape], full: Shape, dim: int) -> tuple[list[int], int]:
    return [shape[dim] for shape in shapes], math.prod(full) if dim == _FLAT else full[dim]


def _cover(shapes: list[Shape], full: Shape) -> bool:
    if (dim := _split_of(shapes, full)) is None:
        return True
    sizes, size = _extents(shapes, full, dim)
    return sum(sizes) >= size


def _are_equal_shares(shapes: list[Shape], full: Shape) -> bool:
    """As those of a tensor that is padded to divide evenly, whose last may be padding alone."""
    if (dim := _split_of(shapes, full)) is None:
        return False
    sizes, size = _extents(shapes, full, dim)
    return sum(sizes) == size or set(sizes) == {-(-size // len(sizes))}


def _stages(kin: Kin, groups: Groups, wholes: list[Shape]) -> list[Groups] | None:
    """The groups that share each stretch of the wholes out, if they tile them."""

    def fit(stage: Groups, first: int, test: Callable[[list[Shape], Shape], bool]) -> bool:
        columns = list(zip(*(kin[holder] for holder, *_ in stage), strict=True))
        fulls = wholes[first : first + len(columns)]
        pairs = zip(columns, fulls, strict=True)
        return all([test([held.values.shape for held in column], full) for column, full in pairs])

    def shapes(holder: _Holder) -> list[Shape]:
        return [held.values.shape for held in kin[holder]]

    if any(shapes(holder) != shapes(group[0]) for group in groups for holder in group):
        return None
    stages: list[Groups] = [[]]
    done = 0
    try:
        if len(shapes(groups[0][0])) == len(wholes) and fit(groups, 0, _are_equal_shares):
            return [groups]
        for group in groups:
            stages[-1].append(group)
            if fit(stages[-1], done, _cover):
                done += len(kin[group[0]])
                stages.append([])
    except (LookupError, ValueError):
        return None
    return stages[:-1] if done == len(wholes) and not stages[-1] else None


def _grouped(kin: Kin, key: Callable[[_Holder], Hashable]) -> Groups:
    groups = collections.defaultdict(list)
    for holder in kin:
        groups[key(holder)].append(holder)
    return list(groups.values())


def _by_value(kin: Kin) -> Groups:
    """Ranks that begin with equal values hold the same part."""
    return _grouped(kin, lambda holder: tuple(digest(held.values) for held in kin[holder]))


def _groupings(kin: Kin, known: list[Groups]) -> Iterator[tuple[Groups, bool]]:
    """From the likeliest on, each with whether nothing but the ranks' order speaks for it."""
    yield _grouped(kin, lambda _: 0), False
    yield _by_value(kin), False
    for groups in known:  # a constant, such as a bias, goes with what is split alike
        numbers = {holder: i for i, group in enumerate(groups) for holder in group}
        if numbers.keys() >= kin.keys():
            yield _grouped(kin, numbers.get), False
    yield _grouped(kin, lambda holder: holder), False
    holders = list(kin)
    for count in range(2, len(holders)):
        yield [holders[first::count] for first in range(count)], True


def _indices(sizes: list[int], shard: int, size: int, sections: tuple[int, ...]) -> Array:
    if sections and sum(sizes) == size and len(set(sizes)) == 1:
        ends = np.cumsum([size * section // sum(sections) for section in sections])[:-1]
        cut = [np.array_split(part, len(sizes))[shard] for part in np.split(np.arange(size), ends)]
        if sum(map(len, cut)) == sizes[shard]:
            return np.concatenate(cut)
    return np.arange(size)[sum(sizes[:shard]) : sum(sizes[: shard + 1])]


class _Guesser:
    def __init__(self, parallel: list[Log], single: Log, sections: Sections):
        self.layout = Layout({name: own.shape for name, own in single.first.parameters.items()})
        self._parallel, self._single, self._sections = parallel, single, sections
        self._shapes = {n: single.first.parameters[a].shape for n, a in single.aliases.items()}
        has_chunks = not any(map(_LATER_MODEL.match, single.aliases))

        self._held: list[tuple[_Holder, str, _Held]] = []  # with its name in its chunk
        for rank, log in enumerate(parallel):
            for own, first in log.aliases.items():
                later = _LATER_MODEL.match(own) if has_chunks else None
                chunk, name = (int(later[1]), own[later.end() :]) if later else (0, own)
                self._held.append(
                    (_Holder(chunk, rank), name, _Held(own, log.first.parameters[first]))
                )
        self._held.sort(key=lambda entry: entry[0])

    def _kin_namer(self) -> Callable[[str], str]:
        """A number stays in the name if the ranks use all of one rank's values for it."""

        def numbers(names: list[str]) -> dict[tuple[str, int], set[str]]:
            found = collections.defaultdict(set)
            for name in names:
                for position, number in enumerate(re.findall(r"\d+", name)):
                    found[family(name), position].add(number)
            return found

        ours, theirs = numbers([name for _, name, _ in self._held]), numbers(list(self._shapes))

        def kin_of(name: str) -> str:
            keys = ((family(name), position) for position in range(len(name)))
            return re.sub(
                r"\d+", lambda n: n[0] if ours[k := next(keys)] == theirs[k] else "#", name
            )

        return kin_of

    def guess(self) -> None:
        kin_of = self._kin_namer()
        kins: dict[str, Kin] = collections.defaultdict(dict)
        for holder, name, held in self._held:
            shape, indices = self._parallel[holder.rank].declared.get(held.own, (None, []))
            if kin_of(name) == name and name in self._shapes and shape == self._shapes[name]:
                self.layout.parts[holder.rank, held.own] = Part(self._single.aliases[name], indices)
            else:
                kins[kin_of(name)].setdefault(holder, []).append(held)
        wholes = collections.defaultdict(list)
        for name in self._shapes:
            wholes[kin_of(name)].append(name)

        tilings = [
            (groups, stages)
            for name, kin in kins.items()
            if not all(_is_constant(held.values) for row in kin.values() for held in row)
            if (
                stages := _stages(
                    kin, groups := _by_value(kin), [self._shapes[n] for n in wholes[name]]
                )
            )
        ]
        known = [groups for groups, _ in tilings]
        # A constant that is whole, such as a norm's weight, is the same throughout a stage.
        known += [[sum(stage, []) for stage in stages] for _, stages in tilings]
        for name in sorted(kins, key=lambda name: not wholes[name]):
            if wholes[name]:
                self._tile(name, kins[name], wholes[name], known)
            else:
                self._place_copies(kins[name])

    def _tile(self, name: str, kin: Kin, wholes: list[str], known: list[Groups]) -> None:
        shapes = [self._shapes[whole] for whole in wholes]
        tried = ((_stages(kin, groups, shapes), blind) for groups, blind in _groupings(kin, known))
        stages, is_blind = next((pair for pair in tried if pair[0]), (None, False))
        if not stages:
            own, values = next(iter(kin.values()))[0]
            raise Undecided(
                f"the ranks' {own}, which is {list(values.shape)}, does not add up to one rank's "
                f"{list(shapes[0])}\n{_DECLARE}"
            )
        self.layout.blind += [name] * is_blind
        remaining = iter(wholes)
        for stage in stages:
            for position in range(len(kin[stage[0][0]])):
                column = [[(h.rank, kin[h][position]) for h in group] for group in stage]
                self._place(next(remaining), column, is_guess=len(stages) > 1 or len(stage) > 1)

    def _place(self, name: str, shards: list[list[tuple[int, _Held]]], is_guess: bool) -> None:
        whole, full = self._single.aliases[name], self._shapes[name]
        shapes = [replicas[0][1].values.shape for replicas in shards]
        dim = _split_of(shapes, full)
        if is_guess:
            flat = tuple(range(len(full)))
            self.layout.guessed[whole] = () if dim is None else flat if dim == _FLAT else (dim,)
        for shard, replicas in enumerate(shards):
            for rank, (own, _) in replicas:
                part = Part(whole, [np.empty(0)], True) if dim == _FLAT else all_of(whole, full)
                if dim is not None:
                    sizes, size = _extents(shapes, full, dim)
                    sections = self._sections.get(own) or self._sections.get(family(name), ())
                    part.held[dim] = _indices(sizes, shard, size, sections if dim == 0 else ())
                    self.layout.padded += [whole] * (sum(sizes) > size and len(full) > 1)
                self.layout.parts[rank, own] = part

    def _place_copies(self, kin: Kin) -> None:
        """A pipeline's last stage has its own copy of a tied embedding, which one rank lacks."""
        placed = {
            digest(held.values): part
            for holder, _, held in self._held
            if (part := self.layout.parts.get((holder.rank, held.own)))
        }
        for holder, row in kin.items():
            for own, values in row:
                if _is_constant(values) or digest(values) not in placed:
                    raise Undecided(f"{own} has no counterpart on one rank\n{_DECLARE}")
                self.layout.parts[holder.rank, own] = placed[digest(values)]


def guess(parallel: list[Log], single: Log, sections: Sections) -> Layout:
    guesser = _Guesser(parallel, single, sections)
    guesser.guess()
    parts = guesser.layout.parts
    guesser.layout.parts = {
        (rank, name): parts[rank, name]
        for rank, log in enumerate(parallel)
        for name in log.first.parameters
    }
    return guesser.layout
