"""Holding what another number of ranks has restored against what was saved, in global shape."""

import collections
from collections.abc import Iterator

from ..findings import Undecided
from . import sums
from .comparing import Difference, at, step_resumed, subject
from .logs import COMPANION, SCALE, SETTING, STATE, WEIGHT, Key, Log, Shard

Shards = dict[Key, list[Shard]]  # in the order of the ranks


def _shards_at(logs: list[Log], step: int) -> Shards:
    shards = collections.defaultdict(list)
    for log in logs:
        for key, shard in log.shards[step - 1].items() if step <= len(log.shards) else ():
            shards[key].append(shard)
    return dict(shards)


def _values(shards: list[Shard]) -> int:
    """Replicas count once. Constant shards of a DTensor are no replicas."""
    return sums.total(shard.values for shard in set(shards))


def _wholes(shards: list[Shard]) -> set[int]:
    """The digest of each whole that they may make."""
    distinct = list(dict.fromkeys(shards))
    if distinct[0].region is not None:
        return {sums.total(shard.placed for shard in distinct)}
    dimensions = range(min(len(shard.shape) for shard in shards))
    return {sums.joined(own, d) for own in (distinct, shards) for d in dimensions}


def _is_declared(shards: list[Shard]) -> bool:
    return shards[0].region is not None or len(set(shards)) == 1


def _pooled(shards: Shards, like: Key) -> list[Shard]:
    """Names may change with the layout, as a pipeline's layers and flat buffers do."""
    of_kind = (
        own for key, own in shards.items() if (key.kind, key.field) == (like.kind, like.field)
    )
    return [shard for own in of_kind for shard in own]


def _weights(shards: Shards) -> set[object]:
    named = {_values(own) for key, own in shards.items() if key.kind == WEIGHT}
    return {*named, _values(_pooled(shards, Key(WEIGHT, "")))}


def _counts(logs: list[Log], step: int, kinds: tuple[str, ...]) -> dict[Key, set[float]]:
    """The numbers among the state. A group's or a tensor's name may be another now."""
    found = collections.defaultdict(set)
    for moment in at(logs, step):
        for key, value in moment.items():
            if key.kind in kinds and isinstance(value, float):
                found[key._replace(name="")].add(value)
    return dict(found)


def find_resumed_step(unbroken: list[Log], restarted: list[Log], killed_before: int) -> int:
    steps = range(1, killed_before + 1)
    counts = _counts(restarted, 1, (STATE,))
    by_counts = next(
        (s for s in steps[1:] if counts and _counts(unbroken, s, (STATE,)) == counts), None
    )
    before = [_weights(_shards_at(unbroken, step)) for step in steps]
    found = _weights(_shards_at(restarted, 1))
    if not counts and not any(found & (weights - before[0]) for weights in before):
        raise Undecided(  # other ranks may well make other first weights
            "the second start's weights are those of no update, so it began from nothing or has "
            "restored them wrongly\nTry it on the same ranks first."
        )
    return step_resumed(before, found, by_counts)


def _weights_that_differ(saved: Shards, found: Shards) -> Iterator[Key]:
    unplaced = None
    for key, own in saved.items():
        if key.kind == STATE or (key.kind == COMPANION and key not in found):
            continue
        if key in found and not _wholes(own).isdisjoint(_wholes(found[key])):
            continue
        is_declared = key in found and _is_declared(own) and _is_declared(found[key])
        is_named_alike = {k for k in saved if k.kind == key.kind} == {
            k for k in found if k.kind == key.kind
        }
        if (is_declared and is_named_alike) or _values(_pooled(saved, key)) != _values(
            _pooled(found, key)
        ):
            yield key
        else:
            unplaced = unplaced or key
    yield from _states_that_differ(saved, found)
    if unplaced:
        raise Undecided(
            f"the restored weights have the saved values, but the shards of {subject(unplaced)} "
            "are not its consecutive parts, so their places cannot be checked\n"
            "Check the first loss after the restart against the unbroken run's."
        )


def _states_that_differ(saved: Shards, found: Shards) -> Iterator[Key]:
    states = [key for key in saved if key.kind == STATE]
    for like in dict.fromkeys(key._replace(name="") for key in states):
        if _values(_pooled(saved, like)) == _values(_pooled(found, like)):
            continue
        if like.field == "master copy" and not _pooled(found, like):
            continue  # these ranks need none
        own = [key for key in states if key.field == like.field]
        yield next((k for k in own if _values(saved[k]) != _values(found.get(k, []))), own[0])


def _without_state(logs: list[Log], step: int, field: str) -> list[int]:
    fields = ({key.field for key in moment if key.kind == STATE} for moment in at(logs, step))
    return [rank for rank, own in enumerate(fields) if field not in own]


def first_difference(unbroken: list[Log], restarted: list[Log], step: int) -> Difference | None:
    shards = _shards_at(unbroken, step)
    for key in {key.field: key for key in reversed(shards) if key.kind == STATE}.values():
        ranks = _without_state(restarted, 1, key.field)
        if 0 < len(ranks) < len(restarted) and not _without_state(unbroken, step, key.field):
            return Difference(step, key, ranks, expected=0)
    for key in _weights_that_differ(shards, _shards_at(restarted, 1)):
        return Difference(step, key, [])
    kinds = (STATE, SCALE, SETTING)
    found = _counts(restarted, 1, kinds)
    for key, saved in _counts(unbroken, step, kinds).items():
        own = found.get(key, saved)
        if own != saved and (key.kind != SETTING or key.field == "lr"):
            values = min(saved - own or saved), min(own - saved or own)
            return Difference(
                step,
                key._replace(name="a group" if key.kind == SETTING else "a weight"),
                [],
                *values,
            )
    return None
