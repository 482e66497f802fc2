"""Holding a restarted run against the unbroken one, on the same ranks and so bit for bit."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..checks.record import ranks_text
from ..findings import Undecided
from .logs import (
    BATCH,
    COMPANION,
    RANDOM,
    SCALE,
    SETTING,
    STATE,
    UPDATED,
    WEIGHT,
    Key,
    Log,
    Moment,
    Value,
)

_ADVICE = {
    WEIGHT: "Save and load all of the model's state, in its own dtype, and load it on every rank.",
    STATE: "The next updates are then others. Save the optimizer's state_dict, every rank's if it "
    "is sharded, and load it after the model's.",
    SCALE: "Save and load the scaler's state_dict too.",
    COMPANION: "Save and load that model too, and save it after its own update.",
    SETTING: "Save the scheduler's state after its step, and load it and the optimizer's once both "
    "are made.",
    BATCH: "Seed what makes or splits the data, and save the epoch and the position in it.",
    RANDOM: "Save each rank's own random states, and load them just before training goes on.",
    UPDATED: "Look for a counter, a generator or a gradient that the checkpoint lacks.",
}


class Difference(NamedTuple):
    step: int  # as the unbroken run counts
    key: Key
    ranks: list[int]
    expected: Value | None = None  # on the first of those
    found: Value | None = None


class Fault(NamedTuple):
    message: str
    step: int
    tensor: str | None = None
    severity: str = "error"


def subject(key: Key) -> str:
    return {
        STATE: f"the optimizer's {key.field} of {key.name}",
        SCALE: "the loss scale",
        COMPANION: f"{key.name} {key.field}",
        SETTING: f"{'the learning rate' if key.field == 'lr' else key.field} of {key.name}",
        BATCH: "the batch",
        RANDOM: f"{key.name} random state",
        UPDATED: f"the update of {key.name}",
    }.get(key.kind, key.name)


def fault_of(difference: Difference, resumed: int, more: str = "") -> Fault:
    step, key, ranks, expected, found = difference
    verb = "is not restored" if step == resumed and key.kind != UPDATED else "is another"
    what = f"after a restart at update {resumed}, {subject(key)} {verb}"
    what += f" on {ranks_text(ranks)}" * bool(ranks) + f" at update {step}" * (step != resumed)
    if isinstance(expected, float) and isinstance(found, float):
        what += f": it is {found:.9g}, and {expected:.9g} in the unbroken run"
    elif found is None and expected is not None:
        what += ": it is missing"
    tensor = key.name if key.kind in (WEIGHT, STATE, UPDATED) else None
    return Fault("\n".join(filter(None, [what, more, _ADVICE[key.kind]])), step, tensor)


def _counterpart(key: Key, value: Value, theirs: Moment) -> Value | None:
    """Only an optimizer's state is missed if it is not there. A second start may make its
    companions in another order, or more of them, so any of that class will do."""
    if key.kind != COMPANION or theirs.get(key) == value:
        return theirs.get(key, None if key.kind == STATE else value)
    alike = [found for other, found in theirs.items() if other[:2] == key[:2]]
    return alike[0] if alike and value not in alike else value


def differences(
    step: int, expected: list[Moment], found: list[Moment], kinds: Iterable[str]
) -> Iterator[Difference]:
    """In the order of the kinds."""
    for kind in kinds:
        of_keys: dict[Key, Difference] = {}
        for rank, (own, theirs) in enumerate(zip(expected, found, strict=True)):
            for key, value in own.items() if own != theirs else ():
                if key.kind == kind and (other := _counterpart(key, value, theirs)) != value:
                    first = of_keys.setdefault(key, Difference(step, key, [], value, other))
                    first.ranks.append(rank)
        # A count of steps differs along with the moments, which say more.
        yield from sorted(of_keys.values(), key=lambda each: isinstance(each.expected, float))


def at(logs: list[Log], step: int) -> list[Moment]:
    return [log.moments[step - 1] if step <= len(log.moments) else {} for log in logs]


def updates_in(logs: list[Log]) -> int:
    return max(len(log.moments) for log in logs)


def step_resumed(before: list[set[object]], found: set[object], by_others: int | None) -> int:
    """That which shares the most with the first step after the restart, beyond what a start from
    nothing would. `before` has the weights that each update of the killed run found."""
    shares = [len((weights & found) - before[0]) for weights in before]
    if not any(shares):
        if by_others:
            return by_others
        if found >= before[0]:
            raise Undecided(
                "the second start began from nothing\nChoose an update after a checkpoint is "
                "saved, and give --restart-args what the script needs to resume from it."
            )
        return 0
    most = max(shares)
    best = [step for step, share in enumerate(shares, 1) if share == most]
    return by_others if by_others and by_others in best else best[-1]


def _items(moments: list[Moment], kinds: tuple[str, ...]) -> set[object]:
    items = ((rank, *item) for rank, moment in enumerate(moments) for item in moment.items())
    return {item for item in items if item[1].kind in kinds}


def find_resumed_step(unbroken: list[Log], restarted: list[Log], killed_before: int) -> int:
    """Or 0, if nothing of its first step is the unbroken run's."""
    steps = [at(unbroken, step) for step in range(1, killed_before + 1)]
    first = at(restarted, 1)
    others = (STATE, SETTING, BATCH)
    news = _items(first, others) - _items(steps[0], others)
    shares = [len(_items(moments, others) & news) for moments in steps]
    by_others = shares.index(max(shares)) + 1 if any(shares) else None
    weights = [_items(moments, (WEIGHT,)) for moments in steps]
    return step_resumed(weights, _items(first, (WEIGHT,)), by_others)


class Comparison:
    def __init__(self, unbroken: list[Log], restarted: list[Log], resumed: int):
        self._unbroken, self._restarted, self._resumed = unbroken, restarted, resumed
        self.last = min(updates_in(unbroken), resumed + updates_in(restarted) - 1)

    def _differences(self, step: int, *kinds: str) -> Iterator[Difference]:
        found = at(self._restarted, step - self._resumed + 1)
        return differences(step, at(self._unbroken, step), found, kinds)

    def _is_used(self, key: Key) -> bool:
        return any(len({m.get(key) for m in log.moments}) > 1 for log in self._unbroken)

    def _cause(self, update: Difference) -> Fault:
        """Of an update that differs though all that is kept was equal."""
        generators = (d for d in self._differences(update.step, RANDOM) if self._is_used(d.key))
        generator = next(generators, None)
        cause = next(self._differences(update.step, SETTING, BATCH), generator)
        cause = cause or next(self._differences(update.step, COMPANION), update)  # a teacher
        more = ""
        if cause.key.kind == BATCH and generator:
            more = f"So is {subject(generator.key)}, which may be what chooses it."
            more = more if update.step != self._resumed else more.replace("So is", "Nor is")
        elif cause is update:
            more = "Its weights, optimizer state, settings, batch and random states were the same."
        return fault_of(cause, self._resumed, more)

    def _other_length(self) -> Fault | None:
        made, left = updates_in(self._restarted), updates_in(self._unbroken) - self._resumed + 1
        is_open = any(log.is_cut for log in (self._unbroken if made > left else self._restarted))
        if made == left or is_open:
            return None
        count = f"{made}{' or more' * any(log.is_cut for log in self._restarted)}"
        message = (
            f"after a restart at update {self._resumed}, the job makes {count} updates where "
            f"{left}{' or more' * any(log.is_cut for log in self._unbroken)} were left\n"
            "Save the step and the epoch, and count on from them."
        )
        return Fault(message, self.last)

    def _lasting_companion(self) -> Fault | None:
        """One that becomes equal again is a scratch copy; and a copy of the weights may be one."""
        lasting = {each.key for each in self._differences(self.last, COMPANION)}
        steps = range(self._resumed, self.last + 1)
        found = (each for step in steps for each in self._differences(step, COMPANION))
        if not (first := next((each for each in found if each.key in lasting), None)):
            return None
        moments = self._unbroken[first.ranks[0]].moments
        is_copy = any(k.kind == WEIGHT and m[k] == first.expected for m in moments for k in m)
        return fault_of(first, self._resumed)._replace(severity="warning" if is_copy else "error")

    def first_fault(self) -> Fault | None:
        kept = None
        for step in range(self._resumed, self.last + 1):
            kept = kept or next(self._differences(step, WEIGHT, STATE, SCALE), None)
            if not (effect := next(self._differences(step, WEIGHT, UPDATED), None)):
                continue
            is_explained = any(self._differences(step, SETTING, BATCH))
            if kept and not (kept.key.kind == SCALE and is_explained):
                return fault_of(kept, self._resumed)
            return self._cause(effect)
        if (fault := self._other_length() or self._lasting_companion()) or not kept:
            return fault
        more = f"No weight differs yet, up to update {self.last}."
        return fault_of(kept, self._resumed, more)._replace(severity="warning")
