"""Feeding one rank what all the ranks were fed, and telling whether that has worked."""

import collections
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from ..findings import Undecided
from .logs import Array, Feeds, Log, Plan, Samples, Step, digest

Group = TypeVar("Group")

OWN, UNCONFIRMED = "its own data", "the ranks' samples, padded otherwise"


def _key(thing: Any) -> Any:
    if isinstance(thing, list):
        return tuple(map(_key, thing))
    return digest(thing) if isinstance(thing, np.ndarray) else thing


def _distinct(groups: Iterable[Group]) -> list[Group]:
    """The ranks of one model-parallel group are fed the same, which counts once."""
    return list({_key(group): group for group in groups}.values())


def _fed(steps: Iterable[Step], with_labels: bool) -> list[Array]:
    return [
        values
        for step in steps
        for place, calls in step.feeds.items()
        if with_labels or place != "loss"
        for call in calls
        for values in call
    ]


def _rows(fed: list[Array]) -> set[bytes]:
    return {digest(row.astype(np.float32)) for values in fed for row in values}


def were_fed_the_same(parallel: list[Log], single: Log, index: int, with_labels: bool) -> bool:
    """The same rows, or pieces of them along any dimension."""
    pieces = _fed((log.steps[index] for log in parallel), with_labels)
    whole = _fed([single.steps[index]], with_labels)
    if _rows(pieces) == _rows(whole):
        return True
    pieces, whole = _distinct(pieces), _distinct(whole)
    ours, theirs = (
        np.sort(np.concatenate([[], *(v.ravel() for v in side)])) for side in (pieces, whole)
    )
    return np.array_equal(ours, theirs)


def draw_otherwise_on_host(parallel: list[Log], single: Log) -> bool:
    return any(log.host_draws != single.host_draws for log in parallel)


def freeze_otherwise(parallel: list[Log], single: Log) -> bool:
    return not single.frozen <= set().union(*(log.frozen for log in parallel))


def labels_are_data(parallel: list[Log], single: Log) -> bool:
    """If the ranks share the inputs out, and have no other source, they compute their labels.
    To replay those would hide a mistake there, such as a mean that is local to a rank."""
    inputs = _distinct(fed for log in parallel if (fed := _fed(log.steps[:1], with_labels=False)))
    has_other_source = (
        draw_otherwise_on_host(parallel, single)
        or any(log.seeds - single.seeds for log in parallel)
        or freeze_otherwise(parallel, single)
    )
    return len(inputs) < 2 or bool(single.samples) or has_other_source


def _joined(parts: Iterable[Array]) -> Array:
    try:
        return np.concatenate(list(parts))
    except ValueError:
        raise Undecided(
            "the ranks' batches have different shapes, and cannot be joined for one rank\n"
            "Pad them alike, or load them through a DataLoader."
        ) from None


def _pooled_feeds(parallel: list[Log], single: Log) -> list[Feeds]:
    """Joined, since to replay them as accumulation would share a mean of means."""
    pooled: list[Feeds] = []
    for index, step in enumerate(single.steps):
        pooled.append({})
        for place, calls in step.feeds.items():
            groups = [found for log in parallel if (found := log.steps[index].feeds.get(place))]
            if sum(map(len, _distinct(groups))) % len(calls) == 0:
                groups = _distinct(groups)
            pool = [call for turn in zip(*groups, strict=False) for call in turn]
            if not pool or len(pool) % len(calls):
                raise Undecided(
                    f"the ranks' {len(pool)} batches cannot be dealt to one rank's {len(calls)}\n"
                    "Give one rank the same number of micro-batches with --reference-args."
                )
            each = len(pool) // len(calls)
            dealt = (pool[first : first + each] for first in range(0, len(pool), each))
            pooled[-1][place] = [
                [_joined(parts) for parts in zip(*hand, strict=False)] for hand in dealt
            ]
    return pooled


def _pooled_samples(parallel: list[Log], single: Log) -> Samples:
    pooled = {}
    for trains in single.samples:
        if groups := _distinct(log.samples[trains] for log in parallel if trains in log.samples):
            fetches = zip(*groups, strict=False)
            pooled[trains] = [[sample for batch in fetch for sample in batch] for fetch in fetches]
    return pooled


def replay_of(
    parallel: list[Log], single: Log, plan: Plan, attempt: Callable[[Plan], Log | None]
) -> tuple[str, Plan]:
    """At the sources, confirmed at the model's inputs; and only if that fails, at the inputs."""
    by_site = {
        site: _distinct(log.draws[site] for log in parallel if site in log.draws)
        for site in single.draws
    }
    draws = {}
    for site, groups in by_site.items():
        try:
            draws[site] = [_joined(parts) for parts in zip(*groups, strict=False)]
        except Undecided:
            continue
    samples = _pooled_samples(parallel, single)

    # A replay could hide a mistake in how the script splits its data.
    with_labels = labels_are_data(parallel, single)
    steps = range(len(single.steps))
    is_own = all(were_fed_the_same(parallel, single, i, with_labels or bool(draws)) for i in steps)
    draws_alike = all(len(groups) <= 1 for groups in by_site.values())
    is_own &= not samples or bool(_fed(single.steps, with_labels))  # or else nothing shows it
    if is_own and (draws_alike or not draws):
        return OWN, replace(plan, draws=draws)
    ways = [("the ranks' samples and random draws", samples, draws)] if samples and draws else []
    ways += [("the ranks' samples", samples, {})] if samples else []
    ways += [(OWN if draws_alike else "the ranks' random draws", {}, draws)] if draws else []
    for how, given_samples, given_draws in ways:
        replaying = replace(plan, samples=given_samples, draws=given_draws)
        log = attempt(replace(replaying, steps=1))
        if log and were_fed_the_same(parallel, log, 0, with_labels):
            return how, replaying
    if samples:
        return UNCONFIRMED, replace(plan, samples=samples)
    return "the inputs of the ranks' models", replace(plan, feeds=_pooled_feeds(parallel, single))


def nearest(wanted: Array, known: Array) -> Array:
    """For each that is wanted, the nearest of the known."""
    known = np.sort(known)
    above = known.searchsorted(wanted).clip(max=len(known) - 1)
    low, high = known[(above - 1).clip(min=0)], known[above]
    return np.asarray(np.where(abs(low - wanted) < abs(high - wanted), low, high))


def agreement(parallel: list[Log], single: Log, closeness: float) -> list[tuple[str, bool]]:
    """For each module of the first step, whether the ranks computed the same vectors. That needs no
    layout. One rank may have more of them, since a larger batch is padded further."""

    def by_module(logs: list[Log]) -> dict[str, Array]:
        found = collections.defaultdict(list)
        for name, marks in (output for log in logs for output in log.steps[0].outputs):
            found[name].append(marks)
        return {name: np.concatenate(marks) for name, marks in found.items()}

    def are_among(marks: Array, known: Array) -> bool:
        return bool(known.size and (abs(nearest(marks, known) - marks) <= closeness * marks).all())

    ours = by_module(parallel)
    known = np.sort(np.concatenate([[], *ours.values()]))
    return [
        (name, are_among(marks, known) or (name in ours and are_among(ours[name], marks)))
        for name, marks in by_module([single]).items()
    ]


def first_loss(logs: list[Log]) -> float:
    losses = [sum(log.steps[0].losses) for log in logs if log.steps[0].losses]
    return float(np.mean(losses)) if losses else float("nan")


def simple_fraction(ratio: float, tolerance: float, most: int = 64) -> Fraction | None:
    if not np.isfinite(ratio) or ratio <= 0:
        return None
    small, power = (ratio, 1) if ratio < 1 else (1 / ratio, -1)
    is_coarse = tolerance > most**-2 / 100  # then some fraction is close by chance
    fraction = (
        Fraction(1, round(1 / small)) if is_coarse else Fraction(small).limit_denominator(most)
    )
    return fraction**power if fraction and abs(small - fraction) <= tolerance * small else None


def have_same_loss(parallel: list[Log], single: Log, closeness: float) -> bool:
    """Up to a simple factor, since scripts divide by ranks and micro-batches in many places."""
    reference = first_loss([single])
    return bool(reference and simple_fraction(first_loss(parallel) / reference, closeness))
