"""What a script with no optimizer computes: its models' outputs, and the numbers that it reads.

Each result is one flat array for the judge, with NaN where a rank has no part in it.
"""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..findings import Accepted
from .data import nearest, simple_fraction
from .logs import Array, Log, Number, digest

OUTPUT, NUMBER = "output", "the number read at "

Key = tuple[object, ...]


@dataclass
class Results:
    of_ranks: list[dict[str, Array]]
    of_references: list[dict[str, Array]]
    local: list[str] = field(default_factory=list)  # places whose numbers may be a rank's own
    doubt: str = ""  # the last of all numbers, if it is among those


def _are_close(ours: Array, theirs: Array, closeness: float) -> bool:
    return bool(np.abs(ours - theirs).max(initial=0) <= closeness * np.abs(theirs).max(initial=0))


def _outputs(log: Log, by_sample: bool) -> Iterator[tuple[Key, Array]]:
    """Each under what it was computed from, and how often that has come before."""
    seen: collections.Counter[Key] = collections.Counter()
    for module, inputs, output in log.calls:
        inputs = [x for x in inputs if not by_sample or x.shape[:1] == output.shape[:1]]
        for *given, result in zip(*inputs, output, strict=True) if by_sample and inputs else ():
            key: Key = (module, result.shape, *map(digest, given))
            seen[key] += 1
            yield (*key, seen[key]), result
        if not by_sample and inputs:
            key = (module, output.shape, *map(digest, inputs))
            seen[key] += 1
            yield (*key, seen[key]), output


def _sum_if_reduced(parallel: list[Log], terms: list[Array], closeness: float) -> Array | None:
    """A module may give a partial sum, which the script then reduces."""
    distinct = list({digest(term): term for term in terms}.values())
    total = np.asarray(sum(distinct))
    delivered = np.array([norm for log in parallel for norm in log.delivered])
    if len(distinct) < 2 or not delivered.size:
        return None
    norm = np.array([np.linalg.norm(total)])
    return total if _are_close(nearest(norm, delivered), norm, closeness) else None


def _pair_by_input(results: Results, parallel: list[Log], singles: list[Log], close: float) -> bool:
    for by_sample in (False, True):
        ours = [dict(_outputs(log, by_sample)) for log in parallel]
        theirs = [dict(_outputs(log, by_sample)) for log in singles]
        keys = list(theirs[0])
        if not keys or not all(any(key in own for own in ours) for key in keys):
            continue
        for key in keys:
            holders = [own for own in ours if key in own]
            if (
                total := _sum_if_reduced(parallel, [own[key] for own in holders], close)
            ) is not None:
                for own in holders:
                    own[key] = total
        for found, own in zip(results.of_ranks, ours, strict=True):
            holes = (own.get(key, np.full(theirs[0][key].shape, np.nan)) for key in keys)
            found[OUTPUT] = np.concatenate([values.ravel() for values in holes])
        for found, log in zip(results.of_references, singles, strict=True):
            found[OUTPUT] = np.concatenate([v.ravel() for _, v in _outputs(log, by_sample)])
        return True
    return False


def _pair_as_sets(results: Results, parallel: list[Log], singles: list[Log]) -> None:
    """Where the ranks cut the batch otherwise, or are stages: each vector with its nearest."""
    widths = {call.output.shape[-1:] for log in parallel for call in log.calls}

    def marks(logs: list[Log]) -> Array:
        outputs = (c.output for log in logs for c in log.calls if c.output.shape[-1:] in widths)
        weighted = (y @ np.cos(np.arange(y.shape[-1])) for y in outputs if y.ndim)
        return np.concatenate([[], *map(np.ravel, weighted)])

    if (expected := marks(singles[:1])).size:
        results.of_ranks[0][OUTPUT] = nearest(expected, marks(parallel))
        for found, log in zip(results.of_references, singles, strict=True):
            found[OUTPUT] = marks([log])


def _flat(numbers: list[Number]) -> Array:
    return np.concatenate([[], *(number.values.ravel() for number in numbers)])


def _is_global(reads: list[list[Number]], expected: Array, closeness: float) -> bool:
    """Whether numbers that differ from one rank's cannot be meant to. With a simple factor they
    can: a script may divide by the world size after it has read a sum."""
    found = _flat(reads[0])
    if np.abs(expected).max() <= closeness:
        return True  # an error that the script has measured
    ratios = found[expected != 0] / expected[expected != 0]
    if all(simple_fraction(r, closeness, most=len(reads) ** 2 + 8) for r in ratios):
        return False
    are_equal = len(reads) > 1 and len({digest(_flat(numbers)) for numbers in reads}) == 1
    return are_equal or all(number.is_pooled for numbers in reads for number in numbers)


def _pair_numbers(
    results: Results, parallel: list[Log], singles: list[Log], close: float, accepted: Accepted
) -> None:
    for place in singles[0].numbers:
        expected, *twins = (_flat(log.numbers.get(place, [])) for log in singles)
        reads = {
            rank: log.numbers[place]
            for rank, log in enumerate(parallel)
            if _flat(log.numbers.get(place, [])).shape == expected.shape
        }
        found = [_flat(numbers) for numbers in reads.values()]
        if accepted.covers("number", place):
            results.doubt = ""
            continue
        if not expected.size:
            continue
        if any(
            t.shape != expected.shape or not np.allclose(t, expected, close**0.5) for t in twins
        ):
            continue  # such as a time
        results.doubt = ""
        if reads and all(np.abs(values).max() <= close for values in [expected, *found]):
            found = twins = [np.zeros_like(expected)] * max(len(reads), len(twins))
            expected = found[0]  # they are rounding errors alone
        elif not reads or not (
            all(_are_close(values, expected, close) for values in found)
            or _is_global(list(reads.values()), expected, close)
        ):
            results.local.append(place)
            results.doubt = place
            continue
        for rank, values in zip(reads, found, strict=False):
            results.of_ranks[rank][NUMBER + place] = values
        for each, values in zip(results.of_references, [expected, *twins], strict=False):
            each[NUMBER + place] = values


def pair(
    parallel: list[Log], singles: list[Log], has_stages: bool, closeness: float, accepted: Accepted
) -> Results:
    """`singles` are the reference and its nudged twins."""
    results = Results([{} for _ in parallel], [{} for _ in singles])
    if has_stages or not _pair_by_input(results, parallel, singles, closeness):
        _pair_as_sets(results, parallel, singles)
    _pair_numbers(results, parallel, singles, closeness, accepted)
    return results
