"""Replicas stay equal."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..activity.events import BUFFER, PARAMETER, RATE, SCALE, UNSEEN, Entry, State, Step
from ..activity.log import side_by_side
from .copies import Copies, copies_among
from .record import Found, Record, at, ranks_text

_CAUSES_FIRST = (SCALE, RATE, BUFFER, PARAMETER)
_ADVICE = {
    SCALE: "Gradients with different scales are then mixed. Reduce the overflow flag over all "
    "ranks.",
    RATE: "The ranks then train different models. Give the scheduler the same numbers on every "
    "rank: reduce a loss before it sees it.",
    BUFFER: "Each copy has seen only its own rank's data, and DDP keeps only rank 0's. Reduce what "
    "the buffer is updated from.",
    PARAMETER: "The ranks now train different models. Look for a gradient that is not reduced, or "
    "a change that only some ranks make.",
}
_OTHER_STARTS = (
    "They differed before the first update. Load the weights on every rank, or broadcast them, or "
    "seed all ranks alike while the model is made."
)
_NO_REDUCTION = (
    "No gradient was reduced in that step, so each rank trains alone. Call the model through DDP's "
    "wrapper and not through .module, and leave no_sync before the last backward."
)


@dataclass
class _History:
    """Of one set of copies."""

    copies: Copies
    parted: State | None = None
    values: dict[int, int | float] = field(default_factory=dict)  # then, by rank
    is_in_doubt: bool = False  # unless a later step confirms it
    is_gathered: bool = False  # they differ after an update, and are equal before the next
    equal_again: int = 0
    optimizer_keys: set[str] = field(default_factory=set)

    def _seen(self, states: dict[int, State], when: str) -> dict[int, int | float]:
        is_number = self.copies.entry.kind in (RATE, SCALE)
        seen = {}
        for rank, position in self.copies.places:
            values = getattr(states[rank], when) if rank in states else ()
            if position < len(values) and (is_number or values[position] != UNSEEN):
                seen[rank] = values[position]
        return seen if len(seen) > 1 else {}

    def follow(self, states: dict[int, State]) -> None:
        after, settled = self._seen(states, "after"), self._seen(states, "settled")
        differ_after, differ_settled = (len(set(seen.values())) > 1 for seen in (after, settled))
        entry = self.copies.entry
        if settled and not differ_settled:
            self.is_gathered |= differ_after
            if self.parted and not self.equal_again and entry.kind in (PARAMETER, BUFFER):
                self.equal_again = states[next(iter(settled))].step
        elif self.parted:
            self.is_in_doubt &= not differ_settled
        elif differ_after or (differ_settled and not after):
            self.values = settled or after
            self.parted = states[next(iter(self.values))]
            # The run may end before they are gathered, or change them as it ends.
            is_others = entry.kind == PARAMETER and not entry.is_updated and not settled
            self.is_in_doubt = self.is_gathered or not after or is_others

    def follow_optimizer(self, prints: dict[int, dict[int, dict[str, int]]]) -> None:
        kept = [prints.get(rank, {}).get(position, {}) for rank, position in self.copies.places]
        for key in set().union(*kept):
            if len({own[key] for own in kept if own.get(key)}) > 1:
                self.optimizer_keys.add(key)


def _by_entry(state: State) -> dict[int, dict[str, int]]:
    prints: dict[int, dict[str, int]] = {}
    for (position, key), value in state.optimizer_state.items():
        prints.setdefault(position, {})[key] = value
    return prints


def _histories(record: Record, stream: dict[int, Iterator[State]]) -> list[_History]:
    entries: dict[int, list[Entry]] = {rank: [] for rank in stream}
    histories: dict[object, _History] = {}
    have_parted = False
    for states in side_by_side(stream):
        first = next(iter(states.values()))
        if first.step > record.last_even_step:
            break
        if any(state.new_entries for state in states.values()):
            for rank, state in states.items():
                entries[rank] += map(Entry._make, state.new_entries)
            for copies in copies_among(entries, record.roles):
                histories.setdefault(copies.places, _History(copies))
        if not have_parted and all(state[4:] == first[4:] for state in states.values()):
            continue
        prints = {rank: _by_entry(s) for rank, s in states.items() if s.optimizer_state}
        for history in histories.values():
            history.follow(states)
            if prints:
                history.follow_optimizer(prints)
            have_parted |= history.parted is not None
    return list(histories.values())


def _has_reduced(record: Record, rank: int, number: int) -> bool:
    steps = record.of_ranks(Step).get(rank, iter(()))
    return next((step.has_reduced for step in steps if step.number == number), True)


def _finding(record: Record, history: _History, state: State) -> Found:
    entry, values = history.copies.entry, history.values
    rank = min(values)
    others = [other for other, value in values.items() if value != values[rank]]
    what = f"replica drift: {entry.name} on {ranks_text(others)} is not rank {rank}'s"
    if entry.kind in (RATE, SCALE):
        what += f" ({values[others[0]]:.6g} and {values[rank]:.6g})"
    what += f" after the update{at(state.site)}"
    if history.equal_again:
        advice = f"They are equal again after step {history.equal_again}, as under local SGD."
        return Found("drift", "note", what, advice, state.step, entry.name)

    is_declared = history.copies.is_declared
    began_equal = history.copies.began_equal
    reason = "began equal" if began_equal else "get the same gradient"
    what += f", though they {f'are replicas by {entry.declarer}' if is_declared else reason}"
    if history.optimizer_keys:
        what += f"\nIts optimizer state differs too: {', '.join(sorted(history.optimizer_keys))}."
    if entry.site:
        what += f"\nIts module is made at {entry.site}."
    advice = _ADVICE[entry.kind]
    if entry.kind == PARAMETER and not began_equal:
        advice = _OTHER_STARTS
    elif entry.kind == PARAMETER and entry.declarer == "DDP" and is_declared:
        advice = advice if _has_reduced(record, rank, state.step) else _NO_REDUCTION
    severity = "error" if is_declared else "warning"
    return Found("drift", severity, what, advice, state.step, entry.name)


def check(record: Record) -> Iterator[Found]:
    histories = [each for stream in record.streams(State) for each in _histories(record, stream)]
    parted = [(each.parted, each) for each in histories if each.parted and not each.is_in_doubt]
    parted.sort(key=lambda item: (item[0].step, _CAUSES_FIRST.index(item[1].copies.entry.kind)))
    for state, history in parted:
        yield _finding(record, history, state)
    for history in histories if not parted else ():
        if history.optimizer_keys:
            name, keys = history.copies.entry.name, ", ".join(sorted(history.optimizer_keys))
            what = f"the optimizer state of {name} differs between its replicas: {keys}"
            advice = "The weights stayed equal, as when each rank updates a share of them."
            yield Found("drift", "note", what, advice, tensor=name)
